"""Drawing posts in one pass, more often where the model is unsure, and on top of earlier samples.

This is successive sampling by exponential clocks (Rosén, 1972; Efraimidis and Spirakis, 2006). Each post is
drawn at a random time, exponential with the post's rate, and a sample is the first posts to come. A
frame's exposure is the time that its clocks have run. They have no memory, so a later sample only lets them
run on: posts that are new to the lake catch up first, and then all go on together. Between the exposures s
and t,

    P(a post is drawn) = exp(-rate * s) - exp(-rate * t).
"""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import polars as pl

from manyviews_score.answers.samples.ids import id_hashes
from manyviews_score.answers.samples.keys import FRAME, SAMPLE_KEY, Key, encode_key
from manyviews_score.answers.samples.lake import Frame, Lake
from manyviews_score.answers.samples.strata import Strata
from manyviews_score.answers.scored import Scored, Window
from manyviews_score.arrays import Array
from manyviews_score.errors import ManyviewsError
from manyviews_score.io.columns import as_text
from manyviews_score.options import SAMPLE_WEIGHT

_FLOOR = 0.08  # so that a post which the model is wrongly sure of still has a fair chance
_ADVICE = "Check --text-column, --context-column and --keep."


def _gini_impurity(probabilities: Array) -> Array:
    """2p(1 - p) for two classes."""
    both = np.hstack([probabilities, 1 - probabilities]) if probabilities.shape[1] == 1 else probabilities
    return np.clip(1 - np.square(both).sum(axis=1), 0, 1)


def draw_rates(*questions: Array) -> Array:
    """Neyman's (1934) allocation: each post's rate is the standard deviation of its label, plus a floor.

    A question's probabilities have a column per class, or the positive one alone. Of several questions, the
    root of the mean variance gives the least sum of the shares' variances.
    """
    return _FLOOR + np.sqrt(np.mean(list(map(_gini_impurity, questions)), axis=0) / 2)


Classes = Sequence[Sequence[str]]  # the columns whose sum is each class's probability


def _probabilities(window: Window, classes: Classes) -> Array:
    return np.column_stack(
        [window.columns[list(names)].to_numpy().astype(float).sum(axis=1) for names in classes]
    )


class Request(NamedTuple):
    size: int
    seed: int
    columns: dict[str, str]  # the scored posts' column behind each of the sample's
    questions: Mapping[str, Classes]  # by the name of the column for its labels


def _frames_to_draw_from(lake: Lake, exposed: dict[Frame, float]) -> tuple[Strata, Array]:
    """Frames that do not overlap and that can be found again, one per stratum, and the exposure of each."""
    located = {frame: runs for frame in exposed if (runs := lake.locate(frame))}
    earlier = Strata(lake.rows, located)
    frame_exposures = [exposed[frame] for frame in located]
    exposures = np.where(earlier.inside, frame_exposures, 0.0).max(axis=1, initial=0)
    frames, exposure_of = {}, {}
    for stratum, exposure in enumerate(exposures):
        runs = earlier.runs(stratum)
        # A stratum that could not be located as a whole gets a frame for each run of rows.
        parts = [runs] if lake.locate(lake.frame_of(runs)) else [[run] for run in runs]
        for part in parts:
            frame = lake.frame_of(part)
            frames[frame], exposure_of[frame] = part, exposure
    strata = Strata(lake.rows, frames)
    return strata, np.array([exposure_of[frame] for frame in _frame_of_each(strata)])


def _frame_of_each(strata: Strata) -> list[Frame]:
    return [strata.frames[place] for place in strata.inside.argmax(axis=1)]


def _copied(window: Window, rows: Array, columns: dict[str, str]) -> pl.Series:
    """Those rows, copied through Python strings, since a slice would keep its whole window in memory."""
    texts = {name: as_text(window.column(source).gather(rows)).to_list() for name, source in columns.items()}
    return pl.DataFrame(texts, dict.fromkeys(columns, pl.String)).to_struct()


def _first_to_come(
    scored: Scored,
    request: Request,
    strata: Strata,
    exposures: Array,
    taken: Array,
    random: np.random.Generator,
) -> tuple[pl.DataFrame, Array]:
    """One more post than the size, in order of time, and each stratum's count of readable posts."""
    numbers = [
        scored.last_probability,
        *(name for classes in request.questions.values() for name in chain(*classes)),
    ]
    earliest: pl.DataFrame | None = None
    cut = np.inf  # no post with a later time can be among the first
    read = np.zeros(len(strata))
    for window in scored.windows(numbers, list(request.columns.values()), _ADVICE):
        rows, is_read = window.start + np.arange(len(window.columns)), window.is_read.to_numpy()
        stratum = strata.of_rows(rows)
        read += np.bincount(stratum, is_read, len(strata))
        rate = draw_rates(*(_probabilities(window, classes) for classes in request.questions.values()))
        times = exposures[stratum] + random.exponential(size=len(rows)) / rate
        early = np.flatnonzero(is_read & (times < cut) & ~np.isin(rows, taken))
        early = early[np.argsort(times[early])[: request.size + 1]]
        arrivals = {
            "time": times[early],
            "rate": rate[early],
            "stratum": stratum[early],
            "probability": window.columns[scored.last_probability].gather(early).cast(pl.Float64),
            "copied": _copied(window, early, request.columns),
        }
        so_far = pl.DataFrame(arrivals) if earliest is None else pl.concat([earliest, pl.DataFrame(arrivals)])
        earliest = so_far.sort("time").head(request.size + 1)
        if len(earliest) > request.size:
            cut = earliest["time"][-1]
    assert earliest is not None  # `draw` has checked that there are posts
    return earliest, read


def draw(scored: Scored, lake: Lake, earlier: pl.DataFrame, request: Request) -> pl.DataFrame:
    """`earlier` has the keys of the posts that were drawn before, whose rows the lake has found."""
    if not lake.file_read.any():
        raise ManyviewsError("There are no scored posts that the model could read.")
    exposed = earlier.drop_nulls().group_by(FRAME, maintain_order=True).agg(pl.col("exposure").max())
    by_frame = {Frame(rows, hash_sum): exposure for rows, hash_sum, exposure in exposed.rows()}
    strata, exposures = _frames_to_draw_from(lake, by_frame)
    taken = lake.found["row"].to_numpy()
    # Samples of different posts must be independent, also under one seed.
    random = np.random.default_rng([request.seed, lake.whole.sum, len(taken)])
    first, read = _first_to_come(scored, request, strata, exposures, taken, random)
    if first.is_empty():
        raise ManyviewsError("Every post that the model could read is in an earlier sample.")
    end = first["time"][-1] if len(first) > request.size else np.inf
    # Shuffled, so that a sample which is labelled only part of the way down is still a fair one.
    drawn = first[random.permutation(min(len(first), request.size))]
    rate, stratum = drawn["rate"].to_numpy(), drawn["stratum"].to_numpy()
    start = exposures[stratum]
    not_drawn_before = np.exp(-rate * start)
    drawn_since = -np.expm1(-rate * (end - start))
    weights = 1 / (not_drawn_before * drawn_since)
    posts, frame_of = drawn["copied"].struct.unnest(), _frame_of_each(strata)
    frames = [frame_of[number] for number in stratum]
    keys = [
        encode_key(Key(frame.rows, frame.sum, count / frame.rows, end, post, weight, probability))
        for frame, count, post, weight, probability in zip(
            frames, read[stratum], id_hashes(posts["id"]), weights, drawn["probability"], strict=True
        )
    ]
    return posts.with_columns(
        *(pl.lit(None, pl.String).alias(name) for name in request.questions),
        pl.Series(SAMPLE_WEIGHT, weights.round(4)),
        pl.Series(SAMPLE_KEY, keys),
    )
