"""The single model to beat: class-balanced logistic regression on an encoder's sixth layer, reply alone."""

import argparse

import numpy as np
from sklearn.linear_model import LogisticRegressionCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.quality import OUTER_SEED
from manyviews_train.config import make_config
from manyviews_train.data.annotations import read_annotations
from manyviews_train.data.perspectives import make_dataset
from manyviews_train.data.splits import FOLDS, Split
from manyviews_train.data.votes import NO_LABEL
from manyviews_train.encoding.encoders import Encoder
from manyviews_train.encoding.features import Embedder
from manyviews_train.encoding.setting import Tap
from manyviews_train.fit.metrics import auc, macro_f1


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--encoder", default="FacebookAI/roberta-base")
    args = parser.parse_args(arguments)
    config = make_config({"data": args.data})
    dataset = make_dataset(read_annotations(config), config)
    embedder, known = Embedder(Encoder(args.encoder)), dataset.question.consensus != NO_LABEL
    features = embedder.features(
        dataset.posts, embedder.encoder.tokenizer(256, 0, config.cleaning), [Tap(6, "reply")]
    )[known]
    truth, folds = (
        dataset.question.consensus[known],
        Split.cross_validation(dataset, OUTER_SEED).fold_numbers[known],
    )
    probability = np.zeros((len(truth), len(dataset.question.labels)))
    for fold in range(FOLDS):
        logistic = LogisticRegressionCV(
            Cs=np.logspace(-4, -1, 7), class_weight="balanced", scoring="balanced_accuracy", max_iter=300
        )
        model = make_pipeline(StandardScaler(), logistic).fit(features[folds != fold], truth[folds != fold])
        probability[folds == fold] = model.predict_proba(features[folds == fold])
    print(f"macro-F1 {macro_f1(truth, probability.argmax(axis=1)):.3f}, AUC {auc(truth, probability):.3f}")


if __name__ == "__main__":
    main()
