"""Whether `groups` and `prevalence` keep their promises, in simulations and on real corpora, and how fast."""

import logging
import multiprocessing
import os
import shutil
import sys

import numpy as np
import polars as pl

import manyviews
from benchmarks.contest import Contest, run_json, run_parts
from benchmarks.simulator import lakes, studies
from benchmarks.simulator.runs import shares

_STUDY_RUNS, _REAL_RUNS, _LAKE_RUNS = 1000, 400, 2000
_STUDY_OUTCOMES = [
    "any finding",
    "differs",
    "in rate",
    "in posts",
    "less consistent",
    "cannot tell",
    "rates cover",
    "contrasts cover",
]
_LAKE_OUTCOMES = ["refused", "overall", "cells", "differences", "groups", "population"]
_COMMAND = """
import json, sys
from benchmarks.timed_job import peak_mb
from manyviews import cli
try:
    cli.run(cli.app, sys.argv[1:])
except SystemExit as end:
    assert not end.code
print(json.dumps({"peak_mb": peak_mb()}))
"""


def _table(check, designs, runs, outcomes):
    """A row per design, in Markdown. Each worker process gets one core."""
    threads = dict.fromkeys(["POLARS_MAX_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
    usual = dict(os.environ)
    os.environ.update(threads)
    with multiprocessing.get_context("spawn").Pool(initializer=logging.disable) as pool:
        os.environ.clear()
        os.environ.update(usual)
        yield f"| {runs} runs | {' | '.join(outcomes)} |"
        for name, design in designs.items():
            found = shares(check, design, runs, pool.map)
            cells = (f"{100 * found[key]:.1f}" if key in found else "" for key in outcomes)
            yield f"| {name} | {' | '.join(cells)} |"


def _corpus(contest, name):
    return pl.read_parquet(contest.args.corpora / f"{name}.parquet")


def simulated(contest):
    designs = studies.ALIKE | studies.NOISIER | studies.DIFFERENT
    yield from _table(studies.check_study, designs, _STUDY_RUNS, _STUDY_OUTCOMES)


def real_designs(contest):
    """A corpus's own annotators, groups and posts, with simulated labels."""

    def design(name, trait, **settings):
        table = _corpus(contest, name).drop_nulls(trait)
        return studies.Design(real=table.select("annotator", post="id", group=trait), **settings)

    designs = {
        "MultiPICo by nationality": design("multipico/annotations", "nationality", shares=(0.3,)),
        "MultiPICo by gender": design("multipico/annotations", "gender", shares=(0.3,)),
        "CREHate by nationality": design("crehate/train", "nationality"),
        "CREHate, one country noisier by half": design("crehate/train", "nationality", noise_for_b=1.5),
        "POPQUORN by race": design("popquorn/annotations", "race", shares=studies.RATINGS),
    }
    yield from _table(studies.check_study, designs, _REAL_RUNS, _STUDY_OUTCOMES)


def _check_regrouped(case, seed):
    (table, change), random = case, np.random.default_rng(seed)
    people = table.select("annotator", "race").unique("annotator", maintain_order=True)
    dealt = table.drop("race").join(
        people.with_columns(pl.col("race").shuffle(seed)), on="annotator", maintain_order="left"
    )
    moves = pl.lit(0)
    if change == "rise":
        moves = pl.col("race").str.starts_with("Black") & (random.random(len(dealt)) < 0.5)
    if change == "slip":
        slips = pl.col("annotator").is_in(people["annotator"].sample(26, seed=seed).implode())
        dealt, moves = dealt.with_columns(race=slips), slips * pl.Series(random.integers(-1, 2, len(dealt)))
    changed = dealt.with_columns((pl.col("label") + moves).clip(1, 5), group="race")
    return studies.findings(studies.study_of(changed).traits["group"])


def regrouped(contest):
    """POPQUORN's own ratings, with its annotators dealt into groups at random."""
    table = _corpus(contest, "popquorn/annotations")
    cases = {
        "POPQUORN's races dealt at random": (table, None),
        "and half of the ratings of a group of 34 raised by one": (table, "rise"),
        "26 annotators, whose ratings slip by up to one": (table, "slip"),
    }
    yield from _table(_check_regrouped, cases, _REAL_RUNS, _STUDY_OUTCOMES[:5])
    found = manyviews.groups(_corpus(contest, "crehate/train"), by="nationality").traits["nationality"]
    yield f"CREHate's countries: {found.verdict}"


def _check_careless(case, seed):
    """Ten annotators of each kind are planted in place of real ones."""
    (table, least), random = case, np.random.default_rng(seed)
    workloads = table["annotator"].value_counts().sort("annotator")
    chosen = workloads.filter(pl.col("count") >= least)["annotator"].sample(40, seed=seed, shuffle=True)
    answers = {
        "random": pl.Series(random.integers(2, size=len(table))),
        "inverted": 1 - pl.col("label"),
        "always no": 0,
        "always yes": 1,
    }
    planted = {kind: chosen[10 * at : 10 * at + 10].to_list() for at, kind in enumerate(answers)}
    for kind, answer in answers.items():
        table = table.with_columns(
            label=pl.when(pl.col("annotator").is_in(planted[kind])).then(answer).otherwise("label")
        )
    named = {each.annotator for each in studies.study_of(table.with_columns(group="nationality")).outliers}
    found = {kind: [name in named for name in own] for kind, own in planted.items()}
    found["all 40"] = [name in named for name in chosen]
    others = set(workloads["annotator"]) - set(chosen)
    return found | {"36 or more": [sum(found["all 40"]) >= 36], "others": [name in named for name in others]}


def careless(contest):
    table = _corpus(contest, "crehate/train")
    cases = {f"planted among those with {least} judgements or more": (table, least) for least in (40, 20)}
    outcomes = ["random", "inverted", "always no", "always yes", "all 40", "36 or more", "others"]
    yield from _table(_check_careless, cases, _REAL_RUNS, outcomes)


def routines(contest):
    yield from _table(lakes.check_lake, lakes.ROUTINES, _LAKE_RUNS, _LAKE_OUTCOMES)


def scored_hate_speech(args, corpus):
    posts = pl.read_parquet(args.corpora / "hate-speech/test.parquet").with_columns(
        pl.col("id").cast(pl.String)
    )
    scorer = manyviews.Scorer(Contest(args, "cpu", corpus).bundle("default"), device="cpu")
    return scorer.score(posts, no_context=True)


def coverage(contest):
    """200 labels, 500 times. Widths are against the Wilson interval of those labels alone."""
    for corpus in ("hate-speech", "epic"):
        scored = scored_hate_speech(contest.args, corpus).drop("^p_.*$")
        read = scored.filter(pl.col("status").is_in(["ok", "truncated"]))
        truth, arms = read["label"].mean(), {"random": [], "sample": []}
        for seed in range(500):
            plain = read.sample(200, seed=seed)
            chosen = (
                manyviews.sample(scored, 200, seed=seed)
                .drop("label")
                .join(read.select("id", "label"), on="id")
            )
            given = plain, chosen
            for own, labelled in zip(arms.values(), given, strict=True):
                (found,) = manyviews.prevalence(scored, labelled=labelled)
                own.append((found["low"] <= truth <= found["high"], found["high"] - found["low"]))
        yield f"trained on {corpus}: truth {truth:.3f}, the model alone {found['model_share']:.3f}"
        wilson = (
            2
            * 1.96
            * np.sqrt(truth * (1 - truth) / 200 * (1 - 200 / len(read)) + 0.96 / 200**2)
            / (1 + 3.84 / 200)
        )
        for name, own in arms.items():
            covered, width = np.mean(own, axis=0)
            yield f"  {name}: covers {covered:.1%}, width {width:.4f}, {width / wilson:.3f} of Wilson's"


def _timed(what, *arguments):
    timing = run_json(sys.executable, "-c", _COMMAND, *arguments)
    return f"{what}: {timing['wall']:.1f} s, peak {timing['peak_mb']:,.0f} MB"


def lake_speed(contest):
    """Forty files of a million rows, with ten perspectives and ids of 19 digits."""
    scored, lake = scored_hate_speech(contest.args, "hate-speech"), contest.work / "forty-million"
    random, size = np.random.default_rng(0), 1_000_000
    for day in range(40):
        rows = scored.sample(size, with_replacement=True, seed=day)
        noise = pl.Series(random.uniform(0.999, 1, size), dtype=pl.Float32)  # or they compress
        ids = (pl.int_range(size) + 10**18 + day * size).cast(pl.String)
        rows = rows.with_columns(pl.col("probability", "^p_.*$") * noise, id=ids)
        rows.with_columns(pl.col("text").str.head(80) + ids).write_parquet(
            lake / f"day={day}/0.parquet", mkdir=True
        )
    drawn, labelled = contest.work / "drawn.csv", contest.work / "labelled.parquet"
    yield _timed(
        "sample of 5,000 from 40 million rows",
        "sample",
        "--input",
        lake,
        "--size",
        5000,
        "--output",
        drawn,
        "--overwrite",
    )
    pl.read_csv(drawn).with_columns(label=pl.int_range(pl.len()) % 2).write_parquet(labelled)
    yield _timed(
        "prevalence of those by day", "prevalence", "--input", lake, "--by", "day", "--labelled", labelled
    )
    shutil.rmtree(lake)


def study_speed(contest):
    """A million judgements, by a trait whose groups differ, since that takes the most resampling."""
    shapes = {
        "5 a post by 5,000 annotators": (5, 5000),
        "25 by 1,000": (25, 1000),
        "3 by 50,000": (3, 50_000),
        "200 by 200": (200, 200),
    }
    for name, (per_post, people) in shapes.items():
        random, posts = np.random.default_rng(0), 1_000_000 // per_post
        steps = random.integers(1, people // per_post + 1, (posts, per_post)).cumsum(axis=1)
        annotator = ((random.integers(people, size=(posts, 1)) + steps) % people).ravel()
        real = pl.DataFrame(
            {"post": np.arange(posts).repeat(per_post), "annotator": annotator, "group": annotator % 6}
        )
        design = studies.Design(real=real, shares=studies.RATINGS, taste_for_b=0.5)
        studies.simulate(design, 0)[0].write_parquet(path := contest.work / "million.parquet")
        yield _timed(f"groups, {name}", "groups", "--data", path, "--by", "group")
    path.unlink()


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    run_parts(
        __doc__, simulated, real_designs, regrouped, careless, routines, coverage, lake_speed, study_speed
    )
