"""Whether the differences between groups are real: shuffled, real and planted ones, and one person's."""

import argparse
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.quality import OUTER_SEED
from manyviews_score.format.text_tables import text_table
from manyviews_train.config import make_config
from manyviews_train.config.presets import ENCODERS
from manyviews_train.data.annotations import read_annotations
from manyviews_train.data.languages import with_encoder
from manyviews_train.data.perspectives import make_dataset
from manyviews_train.data.splits import FOLDS, Split, has_duplicate_in
from manyviews_train.encoding.encoders import Encoder
from manyviews_train.encoding.features import Embedder
from manyviews_train.fit.decisions import fit_decision
from manyviews_train.fit.estimators import estimator_class
from manyviews_train.fit.held_out import validate
from manyviews_train.fit.metrics import calibration_error

CORPORA = {
    "popquorn": ("popquorn/annotations.parquet", {"by": ["race"], "positive": "3,4,5"}),
    "epic": ("epic/annotators.parquet", {"by": ["gender", "generation", "nationality"]}),
}


class Study:
    def __init__(self, name, args, embedder):
        file, self.settings = CORPORA[name]
        self.name, self.args, self.embedder = name, args, embedder
        self.table = pl.read_parquet(args.corpora / file).sort("id", maintain_order=True)

    def read(self, table, **settings):
        with tempfile.TemporaryDirectory() as folder:
            table.write_parquet(f"{folder}/table.parquet")
            config = with_encoder(
                make_config(
                    self.settings
                    | settings
                    | {"data": f"{folder}/table.parquet", "encoder": self.args.encoder}
                ),
                {},
            )
            return make_dataset(read_annotations(config), config), config

    def scores(self, table, posts, **settings):
        """By perspective's name, the probabilities on these posts of a model trained on the table."""
        return self.fitted_scores(*self.read(table, **settings), posts)

    def fitted_scores(self, dataset, config, posts):
        estimator = estimator_class(config)(config, self.embedder, Path("unused"))
        network, held_out, _ = validate(estimator.fit(dataset, estimator.split(dataset))[0])
        calibrators, _ = fit_decision(held_out, config)
        scores = calibrators.apply(network.scores(self.embedder.features(posts, *network.setting)))
        return pl.DataFrame(
            scores[..., 1], [perspective.name for perspective in dataset.question.perspectives]
        )

    def held_out_scores(self, table, **settings):
        """The same for the table's own posts, each from a model that did not see it."""
        dataset, _ = self.read(table)
        folds, parts = Split.cross_validation(dataset, OUTER_SEED).fold_numbers, []
        for fold in range(FOLDS):
            held = dataset.posts.filter(folds == fold)
            parts.append(
                self.scores(table.filter(~has_duplicate_in(table["text"], held["text"])), held, **settings)
            )
        return dataset, pl.concat(parts, how="diagonal")[np.argsort(np.argsort(folds, kind="stable"))]


def shuffled(study):
    for seed in range(study.args.seeds):
        order = np.lexsort(
            (np.random.default_rng(seed).random(len(study.table)), study.table["id"].rank("dense"))
        )
        table = study.table.with_columns(pl.col("label").gather(order))
        scores = study.scores(table, study.read(table)[0].posts).to_numpy()
        means, disagreement = np.ptp(scores.mean(axis=0)), np.ptp(scores, axis=1).mean()
        yield f"seed {seed}: groups' means within {means:.3f}, mean disagreement {disagreement:.3f}"


def real(study):
    dataset, scores = study.held_out_scores(study.table)
    sides, rows = [scores, study.held_out_scores(study.table, learn_from="majority")[1]], []
    for perspective, cells in zip(
        dataset.question.perspectives, dataset.question.cells.by_perspective(len(scores.columns)), strict=True
    ):
        cell, label = np.nonzero(dataset.question.cells.counts[cells])
        weights, figures = dataset.question.cells.counts[cells][cell, label], []
        for side in sides:
            positive = side[perspective.name].to_numpy()[dataset.question.cells.post[cells][cell]]
            both = np.stack([1 - positive, positive], axis=1)
            loss = -np.average(np.log(both[np.arange(len(label)), label]), weights=weights)
            figures += [side[perspective.name].mean(), calibration_error(label, both, weights), loss]
        rate = np.average(label, weights=weights)
        rows.append([perspective.name, perspective.annotators, *(f"{each:.3f}" for each in (rate, *figures))])
    header = ["mean", "calibration error", "log loss"]
    yield "\n" + text_table(
        ["group", "annotators", "rate", *header, *(f"by majority: {h}" for h in header)], rows
    )


def planted(study):
    """On posts that ask a question, six in ten of the women's labels become positive."""
    asks, women = pl.col("text").str.contains("?", literal=True), pl.col("gender").is_in(["Woman", "Female"])
    chosen = asks & women & (np.random.default_rng(0).random(len(study.table)) < 0.6)
    table = study.table.with_columns(label=pl.when(chosen).then(pl.col("label").max()).otherwise("label"))
    study.settings = study.settings | {"by": ["gender"]}
    for name, source in (("as they are", study.table), ("planted", table)):
        dataset, scores = study.held_out_scores(source)
        women, men = (
            scores.select(f"^gender_({names})$").to_series() for names in ("Woman|Female", "Man|Male")
        )
        questions = dataset.posts.select(asks).to_series()
        on, off = ((women - men).filter(rows).mean() for rows in (questions, ~questions))
        yield f"{name}: women less men {on:+.3f} on questions, {off:+.3f} elsewhere"


def unusual(study):
    """Three annotators are drawn as a group, and then one of them always says yes."""
    study.settings = study.settings | {"by": ["team"]}
    people, shares = study.table["annotator"].unique().sort(), []
    for seed in range(study.args.seeds):
        three = people.sample(3, seed=seed)
        team = (
            pl.when(pl.col("annotator").is_in(three.implode()))
            .then(pl.lit("three"))
            .otherwise(pl.lit("rest"))
        )
        before = study.table.with_columns(team=team)
        always_yes = pl.when(pl.col("annotator") == three[0]).then(pl.col("label").max()).otherwise("label")
        gaps = []
        for table in (before, before.with_columns(label=always_yes)):
            dataset, config = study.read(table)
            rest_rate, three_rate = (
                each.label_counts[1] / sum(each.label_counts) for each in dataset.question.perspectives
            )
            scores = study.fitted_scores(dataset, config, dataset.posts)
            gaps.append([(scores["team_three"] - scores["team_rest"]).mean(), three_rate - rest_rate])
        model_move, raw_move = np.diff(gaps, axis=0)[0]
        shares.append(model_move / raw_move)
    yield "the group's move, as a share of its raw rate's: " + " ".join(
        f"{each:.2f}" for each in sorted(shares)
    )


def main(arguments=None):
    parts = {part.__name__: part for part in (shuffled, real, planted, unusual)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpora", type=Path, required=True, help="the folder that holds epic/")
    parser.add_argument("--on", nargs="+", choices=CORPORA, default=list(CORPORA))
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--encoder", default=ENCODERS["default"][0])
    parser.add_argument("--cache", default="artifacts/features")
    args = parser.parse_args(arguments)
    embedder = Embedder(Encoder(args.encoder), cache=args.cache)
    for name, part in product(args.on, args.parts):
        for line in parts[part](Study(name, args, embedder)):
            print(f"{name}, {part}: {line}", flush=True)


if __name__ == "__main__":
    main()
