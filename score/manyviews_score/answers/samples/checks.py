"""Signs that labelled posts are not the random sample that they are taken for."""

import math

import numpy as np
import polars as pl

from manyviews_score.errors import ManyviewsError

# Unequal weights make the variance of a mean hard to estimate, so those get more room.
_STANDARD_ERRORS, _WEIGHTED_STANDARD_ERRORS = 4.5, 7
_CORRELATED_STANDARD_ERRORS = 2.5
_FEWEST_POSTS = 30
_COMPARED_CHARS = 30
_BALANCE_MESSAGES = {
    "probability0": "the model's mean probability is {:.2f} for them and {:.2f} for all posts",
    "draw_rate": "the model's mean uncertainty is {:.2f} for them and {:.2f} for all posts",
}
_OTHER_POSTS = (
    "A tool may have renumbered them, or the sample is of another export that uses the same ids. Keep the "
    "`sample_key` column, and give each post an id that no other export uses."
)


def check_same_texts(labelled: pl.Series, scored: pl.Series) -> None:
    # Spreadsheets and tools change spacing, quotes and encodings, but not plain letters and digits.
    first, second = (
        texts.str.replace_all("[^A-Za-z0-9]", "").str.head(_COMPARED_CHARS) for texts in (labelled, scored)
    )
    differ = (first != second).drop_nulls()
    if differ.sum() > len(differ) / 2:
        raise ManyviewsError(
            f"{differ.sum():,} labelled rows have another text than the scored post with their id. "
            + _OTHER_POSTS
        )


def check_related_scores(then: pl.Series, now: pl.Series) -> None:
    """For when there are no texts to compare. Two models' scores of the same posts are correlated."""
    correlation = pl.select(pl.corr(pl.lit(then), pl.lit(now))).item() or 0
    if math.isnan(correlation) or correlation * math.sqrt(len(now)) < _CORRELATED_STANDARD_ERRORS:
        raise ManyviewsError(
            "The labelled posts' scores are unrelated to those that they were drawn with, and there is no "
            "`text` column on both sides to show that they are the same posts. Draw a new sample."
        )


def check_balance(sample: pl.DataFrame, sums: pl.DataFrame) -> None:
    """The sample's weighted mean score must be that of the posts that it stands for, but for chance.

    `sample` has a row per labelled post, and `sums` the totals of those posts.
    """
    if len(sample) < _FEWEST_POSTS:
        return
    shares = (sample["weight"] / sample["weight"].sum()).to_numpy()
    posts = float(sums["posts"].sum())
    limit = _WEIGHTED_STANDARD_ERRORS if np.ptp(shares) > 1e-12 else _STANDARD_ERRORS
    for name, words in _BALANCE_MESSAGES.items():
        mean = float(sums[name].sum()) / posts
        mean_square = float(sums[f"squared_{name}"].sum()) / posts
        values = sample[name].to_numpy()
        sample_mean = shares @ values
        # In a small sample either estimate of the variance can be too low.
        from_sample = np.square(shares * (values - sample_mean)).sum()
        from_all_posts = (mean_square - mean**2) * np.square(shares).sum()
        standard_error = math.sqrt(max(from_sample, from_all_posts))
        if abs(sample_mean - mean) > limit * standard_error + 1e-4:
            raise ManyviewsError(
                f"The labelled posts are no random sample of these: {words.format(sample_mean, mean)}."
                " They may have been picked by hand, filtered, trained on, or have lost the `sample_key` "
                "column. Draw a new sample with `manyviews sample`, and label it from the top down."
            )
