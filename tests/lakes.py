"""Scored posts whose labels are known, for the tests of `sample` and `prevalence`."""

import numpy as np
import polars as pl

from benchmarks.simulator.lakes import Routine, scored_lake


def known_lake(rates=(0.3,), **settings):
    """A month of 4,000 posts for each rate, with a `truth` of 1 or 0."""
    random = np.random.default_rng(0)
    lake = scored_lake(Routine(rates, **settings), random)
    truth = (lake["level"] + random.normal(size=len(lake)) > 0).cast(pl.Int8)
    return lake.drop("level").with_columns(truth=truth, text="Post " + pl.col("id"))


def filled(sample, lake):
    labels = lake.select("id", label="truth")
    return sample.drop("label", strict=False).join(labels, on="id", maintain_order="left")


def figures(cell):
    return cell["share"], cell["low"], cell["high"]


def covers(cell, posts):
    return cell["low"] <= posts["truth"].mean() <= cell["high"]
