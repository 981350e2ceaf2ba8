"""Signs that labelled posts are not the random sample that they are taken for."""

import math

import numpy as np
import polars as pl

from manyviews_score.errors import ManyviewsError

# Unequal weights make the variance of a mean hard to estimate, so those get more room.
_STANDARD_ERRORS, _WEIGHTED_STANDARD_ERRORS = 4.5, 7
_FEWEST_POSTS = 30
_COMPARED_CHARS = 30
_MEASURES = {
    "probability0": "the model's mean probability is {:.2f} for them and {:.2f} for all posts",
    "doubt": "the model's mean doubt is {:.2f} for them and {:.2f} for all posts",
}


def check_same_texts(labelled: pl.Series, scored: pl.Series) -> None:
    """A tool may number its rows anew. The numbers are then the ids of other posts."""
    # Spreadsheets and tools change spacing, quotes and encodings, but not plain letters and digits.
    first, second = (
        texts.str.replace_all("[^A-Za-z0-9]", "").str.head(_COMPARED_CHARS) for texts in (labelled, scored)
    )
    if (differ := (first != second).drop_nulls()).sum() > len(differ) / 2:
        raise ManyviewsError(
            f"{differ.sum():,} labelled rows have another text than the scored post with their id. A tool "
            "may have renumbered them. Keep the `sample_key` column, or restore the ids."
        )


def check_balance(sample: pl.DataFrame, sums: pl.DataFrame) -> None:
    """The sample's weighted mean score must be that of the posts that it stands for, but for chance.

    `sample` has a row per labelled post, and `sums` the totals of those posts.
    """
    if len(sample) < _FEWEST_POSTS:
        return
    shares, posts = (sample["weight"] / sample["weight"].sum()).to_numpy(), sums["posts"].sum()
    limit = _WEIGHTED_STANDARD_ERRORS if np.ptp(shares) > 1e-12 else _STANDARD_ERRORS
    for name, words in _MEASURES.items():
        mean, square = (float(sums[column].sum()) / float(posts) for column in (name, f"squared_{name}"))
        parts = shares * (sample[name].to_numpy() - mean)
        # In a small sample either estimate of the variance can be too low.
        variance = max(np.square(parts).sum(), (square - mean**2) * np.square(shares).sum())
        if abs(parts.sum()) > limit * math.sqrt(variance) + 1e-4:
            raise ManyviewsError(
                f"The labelled posts are no random sample of these: {words.format(mean + parts.sum(), mean)}."
                " They may have been picked by hand, trained on, or have lost the `sample_key` column. Draw "
                "a new sample with `manyviews sample`, and label it from the top down."
            )
