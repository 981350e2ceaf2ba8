"""Nested cross-validation: five outer folds of the posts, with every choice made inside them."""

import argparse
import json
import tempfile
import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

import manyviews
from benchmarks.inputs import other_posts
from manyviews_score.format.aggregation import RULES
from manyviews_train.config import make_config
from manyviews_train.data.annotations import read_annotations
from manyviews_train.data.perspectives import make_dataset
from manyviews_train.data.splits import FOLDS, Split, has_duplicate_in
from manyviews_train.data.votes import NO_LABEL
from manyviews_train.encoding.encoders import Encoder
from manyviews_train.fit.estimators import estimator_class
from manyviews_train.fit.metrics import macro_f1, quality

OUTER_SEED = 1234


def outer_fold(table, held, settings, unlabelled, folder):
    """The verdicts on the held-out posts of a model that never saw their texts, not even unlabelled."""
    table.filter(~has_duplicate_in(table["text"], held["text"])).write_parquet(folder / "train.parquet")
    if unlabelled is not None:
        settings = settings | {"unlabelled": folder / "unlabelled.parquet"}
        unlabelled.filter(~has_duplicate_in(unlabelled["text"], held["text"])).write_parquet(
            settings["unlabelled"]
        )
    run = manyviews.train(folder / "train.parquet", out=folder / "run", **settings)
    model = run.models()[0]
    network, config = model.network, make_config(run.record.config)
    trains_encoder = estimator_class(config).trains_encoder
    if not trains_encoder:  # the cache knows the original encoder, not the run's copy of it
        network = replace(network, encoders=[Encoder(config.encoder)])
    return run, replace(model, network=network).read(held, cache=None if trains_encoder else config.cache)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument(
        "--consensus", type=Path, help="labels by id to score against [default: the data's majority]"
    )
    parser.add_argument("--by", action="append", default=[])
    parser.add_argument(
        "--set", action="append", default=[], help="a line of config, like 'preset = \"fast\"'"
    )
    parser.add_argument("--unlabelled", type=Path, help="the corpora's folder: teach on the other corpora")
    parser.add_argument("--cache", default="artifacts/features")
    args = parser.parse_args(arguments)
    settings = {"by": args.by, "cache": args.cache} | tomllib.loads("\n".join(args.set))
    # From the raw posts, so that the folds are the same with and without cleaning.
    raw = make_config(settings | {"data": str(args.data), "clean": False})
    dataset = make_dataset(read_annotations(raw), raw)
    folds, truth, names = (
        Split.cross_validation(dataset, OUTER_SEED).fold_numbers,
        dataset.question.consensus,
        [p.name for p in dataset.question.perspectives],
    )
    if args.consensus:
        labels = pl.read_parquet(args.consensus).select("id", "label")
        truth = (
            dataset.posts.join(labels, on="id", how="left", maintain_order="left")["label"]
            .fill_null(NO_LABEL)
            .to_numpy()
        )

    table, unlabelled = pl.read_parquet(args.data), args.unlabelled and other_posts(args.unlabelled)
    with tempfile.TemporaryDirectory() as folder:
        results = [
            outer_fold(
                table,
                dataset.posts.filter(folds == f),
                settings,
                unlabelled,
                Path(folder),
            )
            for f in range(FOLDS)
        ]
    order = np.argsort(folds, kind="stable")
    truth = truth[order]
    known = truth != NO_LABEL

    def joined(part):
        return np.concatenate(
            [part(verdicts, [p.name for p in run.record.perspectives]) for run, verdicts in results]
        )

    labels = {rule: joined(lambda verdicts, _, rule=rule: verdicts.labels(rule)) for rule in RULES}
    deciders = joined(lambda verdicts, names: np.array(names)[verdicts.decider])
    shares = [float((deciders == name).mean()) for name in names]
    report = quality(
        truth, labels["sum-confidence"], joined(lambda verdicts, _: verdicts.probability)
    ).model_dump()
    unscaled = joined(
        lambda verdicts, _: verdicts.votes[np.arange(len(verdicts.votes)), verdicts.confidence.argmax(1)]
    )
    report |= {
        "rules": {rule: macro_f1(truth[known], found[known]) for rule, found in labels.items()},
        "max_confidence_without_common_scale": macro_f1(truth[known], unscaled[known]),
        "decision_share": [min(shares), max(shares)],
        "chosen": [
            f"{run.record.taps[-1].layer} layers, {run.record.preprocessing.context_tokens} context"
            for run, _ in results
        ],
        "flops_per_token": [run.record.provenance.flops_per_token for run, _ in results],
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main()
