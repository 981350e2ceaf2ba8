"""Scored lakes with labelled samples, and what `prevalence` says of them."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import expit, logit, ndtr, ndtri

import manyviews
from manyviews_score.answers.prevalence import estimate

_POST_SPREAD, _LEAN_SPREAD, _GAP = 1.5, 0.35, 0.4
MODELS = {
    "right": lambda chance: chance,
    "biased": lambda chance: expit(0.7 * logit(chance) + 1.5),
    "backwards": lambda chance: 1 - chance,
    "blind": lambda chance: 0 * chance + 0.3,
}


@dataclass(frozen=True)
class Routine:
    rates: tuple = (0.3,)  # of one annotator in each month. The lake grows by a month between samples
    posts: int = 4000  # in a month
    days: int = 1  # in a month. `prevalence` is --by day if the lake has several
    model: str = "biased"
    size: int = 200  # of each month's sample
    drawn: str = "in turn"  # each told of the earlier ones; or "apart"; or "at random", without `sample`
    samples_a_month: int = 1
    filled: float = 1.0  # the share of the last sample that is labelled
    labels: int = 1  # per post
    members: int = 0  # of each of two groups that share the labelling. 0 leaves the annotators unnamed
    new_people: bool = False  # each month has three annotators of its own
    second_looks: bool = False  # a post keeps its later labels only if the first is positive
    unsure: float = 0.0  # the share of the posts, all likely positives, that get "?"
    trained_on: bool = False  # the lake is scored again by a model that has learnt the sample by heart


def scored_lake(routine, random):
    """The scored posts, with each one's hidden `level`."""
    months = np.repeat(np.arange(len(routine.rates)), routine.posts)
    centres = ndtri(routine.rates) * np.sqrt(1 + _POST_SPREAD**2 + _LEAN_SPREAD**2)
    level = centres[months] + random.normal(0, _POST_SPREAD, len(months))
    seen = level + random.normal(0, 0.7, len(level))
    probability = MODELS[routine.model](ndtr(seen / 1.3).clip(1e-4, 1 - 1e-4))
    day = months * routine.days + np.arange(len(months)) % routine.posts * routine.days // routine.posts
    posts = pl.DataFrame(
        {"id": np.arange(len(level)).astype(str), "text": "A post", "day": day, "level": level}
    )
    return posts.with_columns(
        prediction=pl.Series((probability > 0.5).astype(int)),
        **dict.fromkeys(["probability", "p_side_a", "p_side_b"], pl.Series(probability)),
        status=pl.lit("ok"),
    )


def _judgements(routine, lake, random):
    """What every post would get if it were drawn, and for each group one member's chance of a 1 on it."""
    people = 2 * routine.members or 1000
    side = np.arange(people) % 2
    shifts = np.array([-_GAP, _GAP]) / 2 * bool(routine.members)
    leans = random.normal(0, _LEAN_SPREAD, people) + shifts[side]
    post = np.arange(len(lake)).repeat(routine.labels)
    turn = np.arange(len(post)) % routine.labels
    annotator = (random.integers(people, size=len(lake))[post] + turn) % people
    if routine.new_people:
        annotator = annotator % 3 + 3 * (post // routine.posts)
    level = lake["level"].to_numpy()
    label = (level[post] + leans[annotator] + random.normal(size=len(post)) > 0).astype(int)
    table = pl.DataFrame({"id": lake["id"].gather(post), "label": label})
    if routine.members or routine.new_people:
        table = table.with_columns(annotator=annotator, side=np.array(["a", "b"])[side[annotator]])
    chances = ndtr((level[:, None] + shifts) / np.sqrt(1 + _LEAN_SPREAD**2))
    return table, {"side_a": chances[:, 0], "side_b": chances[:, 1]}


def _samples(routine, lake, seed):
    if routine.drawn == "at random":
        return [lake.select("id").sample(routine.size, seed=seed)]
    samples = []
    for month in range(len(routine.rates)):
        so_far = lake.head((month + 1) * routine.posts)
        for turn in range(routine.samples_a_month):
            earlier = pl.concat(samples) if samples and routine.drawn == "in turn" else None
            drawn = manyviews.sample(so_far, routine.size, seed=seed + 10**6 * turn, earlier=earlier)
            samples.append(drawn.drop("label"))
    return samples


def _handed_in(routine, lake, judgements):
    """The judgements as the sample's file has them, and whether each post gets an answer."""
    if routine.second_looks:
        judgements = judgements.filter(
            pl.col("id").is_first_distinct() | (pl.col("label").first().over("id") == 1)
        )
    answered = lake["level"].rank(descending=True) > routine.unsure * len(lake)
    is_answered = pl.col("id").is_in(lake["id"].filter(answered).implode())
    label = pl.when(is_answered).then(pl.col("label").cast(pl.String)).otherwise(pl.lit("?"))
    return judgements.with_columns(label=label), answered.to_numpy()


def _covers(figures, truth):
    return [] if figures["low"] is None else [figures["low"] - 1e-9 <= truth <= figures["high"] + 1e-9]


def check_lake(routine, seed):
    """Whether each printed interval covers the truth."""
    random = np.random.default_rng(seed)
    lake = scored_lake(routine, random)
    judgements, chances = _judgements(routine, lake, random)
    *earlier, last = _samples(routine, lake, seed)
    drawn = pl.concat([*earlier, last.head(round(routine.filled * len(last)))])
    votes = judgements.group_by("id", maintain_order=True).agg(pl.col("label").mean())["label"].to_numpy()
    truth = (np.sign(votes - 0.5) + 1) / 2 if routine.labels >= 3 else votes  # a tie counts as a half
    if routine.trained_on:
        learnt = pl.when(pl.col("id").is_in(drawn["id"].implode())).then(0.02 + 0.96 * pl.Series(votes))
        lake = lake.with_columns(probability=learnt.otherwise("probability"))
    judgements, answered = _handed_in(routine, lake, judgements)
    day = lake["day"].to_numpy()
    try:
        (result,) = estimate(
            lake,
            by=["day"] if day.max() else [],
            labelled=drawn.join(judgements, on="id", maintain_order="left_right"),
            weights={"side": {"a": 1, "b": 3}},
        )
    except manyviews.ManyviewsError:
        return {"refused": [True]}
    found = {
        "refused": [False],
        "overall": _covers(result.overall, truth[answered].mean()),
        "cells": [],
        "groups": [],
    }
    population = 0.25 * chances["side_a"] + 0.75 * chances["side_b"]
    found["population"] = _covers(result.overall["populations"]["side"], population.mean())
    differences = []
    for cell in result.cells:
        own = day == cell.get("day", 0)
        found["cells"] += _covers(cell, truth[own].mean()) if result.by else []
        for name, figures in cell["perspectives"].items():
            found["groups"] += _covers(figures, chances[name][own].mean())
        for gap in cell["differences"]:
            differences += _covers(gap, truth[own].mean() - truth[day == gap["against"]["day"]].mean())
    return found | {"differences": [all(differences)] if differences else []}


ROUTINES = {
    "a biased model": Routine(),
    "a right model": Routine(model="right"),
    "a backwards model": Routine(model="backwards"),
    "a blind model": Routine(model="blind"),
    "drawn at random": Routine(drawn="at random"),
    "a class of 2%": Routine((0.02,)),
    "a class of 2%, a right model": Routine((0.02,), model="right"),
    "a class of 2%, drawn at random": Routine((0.02,), model="right", drawn="at random"),
    "a class of 2%, 1,000 labels": Routine((0.02,), 20_000, model="right", size=1000),
    "30 labels": Routine(size=30, model="right"),
    "two labels a post": Routine(labels=2),
    "three labels a post": Routine((0.15,), labels=3),
    "positives get a second label": Routine(size=400, labels=2, second_looks=True),
    "a tenth marked unsure": Routine(size=400, model="right", unsure=0.1),
    "by 4 days": Routine(days=4),
    "by 30 days": Routine(days=30, model="right"),
    "a lake that grows": Routine((0.1, 0.5, 0.3)),
    "a lake that grows, the last sample a fifth labelled": Routine((0.1, 0.5), filled=0.2),
    "a lake that grows, the last sample not labelled": Routine((0.1, 0.5), filled=0),
    "a lake that grows, samples drawn apart and merged": Routine((0.1, 0.5), drawn="apart", filled=0.5),
    "a lake that grows, with new annotators each month": Routine((0.3, 0.3), size=400, new_people=True),
    "two samples that take 60% of the posts": Routine(posts=500, size=150, samples_a_month=2, model="right"),
    "trained on the sample": Routine(trained_on=True),
    "trained on a sample drawn at random": Routine(drawn="at random", trained_on=True),
    "groups of 3, 400 posts": Routine(size=400, members=3, labels=6),
    "groups of 3, one label a post": Routine(size=400, members=3),
    "groups of 5, a class of 5%, by 2 days": Routine((0.05,), days=2, size=400, members=5, labels=3),
    "groups of 40": Routine(size=400, members=40, labels=3),
}
