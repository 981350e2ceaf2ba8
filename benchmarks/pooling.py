"""What each group gains by borrowing strength: its out-of-fold scores against its own labels."""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from manyviews_score.format.aggregation import Verdicts
from manyviews_score.format.text_tables import text_table
from manyviews_train.config import make_config
from manyviews_train.data.annotations import read_annotations
from manyviews_train.data.perspectives import make_dataset
from manyviews_train.data.votes import NO_LABEL, consensus
from manyviews_train.encoding.encoders import Encoder
from manyviews_train.encoding.features import Embedder
from manyviews_train.fit.decisions import fit_decision
from manyviews_train.fit.estimators import estimator_class
from manyviews_train.fit.held_out import validate
from manyviews_train.fit.metrics import auc, bootstrap_f1, interval, macro_f1


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--by", action="append", required=True)
    parser.add_argument("--encoder", default="FacebookAI/roberta-base")
    parser.add_argument("--cache", default="artifacts/features")
    config = make_config(vars(parser.parse_args(arguments)))
    dataset = make_dataset(read_annotations(config), config)
    embedder, arms = Embedder(Encoder(config.encoder), config.device, config.cache), []
    for shared in (False, True):
        with tempfile.TemporaryDirectory() as work:
            settings = config.model_copy(update={"share_strength": shared})
            estimator = estimator_class(settings)(settings, embedder, Path(work))
            held = validate(estimator.fit(dataset, estimator.split(dataset))[0]).held_out
        calibrators, decision = fit_decision(held, config)
        arms.append(Verdicts(calibrators.apply(held.scores), decision))
    rows, targets = [], consensus(held.targets, dataset.question.ordinal)
    for place in np.argsort((targets != NO_LABEL).sum(axis=0), kind="stable"):
        judged = targets[:, place] != NO_LABEL
        truth = targets[judged, place]
        alone, pooled = (arm.votes[judged, place] for arm in arms)
        gain = interval(bootstrap_f1(truth, pooled) - bootstrap_f1(truth, alone))
        rows.append(
            [
                dataset.question.perspectives[place].name,
                f"{len(truth):,}",
                *(f"{100 * macro_f1(truth, votes):.1f}" for votes in (alone, pooled)),
                "{:+.1f} to {:+.1f}".format(*(100 * end for end in gain)),
                *(f"{auc(truth, arm.probabilities[judged, place]):.3f}" for arm in arms),
            ]
        )
    header = ["perspective", "posts", "F1 alone", "F1 pooled", "gain, 95%", "AUC alone", "AUC pooled"]
    print(text_table(header, rows))


if __name__ == "__main__":
    main()
