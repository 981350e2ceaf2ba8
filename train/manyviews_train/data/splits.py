"""Splitting posts so that no text is on both sides."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from manyviews_score.arrays import Array
from manyviews_score.errors import ManyviewsError
from manyviews_score.format.cleaning import CLEANING, clean
from manyviews_score.format.manifest import CleaningStep
from manyviews_train.data.perspectives import Dataset

FOLDS = 5


def text_keys(texts: pl.Series, cleaning: Sequence[CleaningStep] = CLEANING) -> pl.Series:
    """Equal for texts that differ only in case, spacing, Unicode form or what cleaning removes."""
    cleaned = clean(texts, cleaning)
    texts = cleaned.zip_with(cleaned != "", texts)  # where links are the signal, two bare links differ
    return texts.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"\s+", " ").str.strip_chars()


def among(texts: pl.Series, others: pl.Series) -> Array:
    return text_keys(texts).is_in(text_keys(others).implode()).to_numpy()


def families(dataset: Dataset) -> Array:
    """A number per post, shared by posts that have the same text or the same id."""
    posts, count = dataset.posts, len(dataset.posts)
    keyed = posts.select("id", text=text_keys(posts["text"], dataset.cleaning)).with_row_index()
    by_text = keyed.select(pl.col("index").first().over("text")).to_series()
    first_with_id = pl.col("index").first().over("id")
    by_id = keyed.select(pl.when(pl.col("id").is_null()).then("index").otherwise(first_with_id))
    links = (np.tile(np.arange(count), 2), np.concatenate([by_text, by_id.to_series()]))
    graph = coo_array((np.ones(2 * count), links), shape=(count, count))
    return connected_components(graph, directed=False)[1]


def assign_folds(dataset: Dataset, seed: int) -> Array:
    """A fold per post. Families are dealt out by label, largest first, to the fold with the fewest of it."""
    family = families(dataset)
    sizes = np.bincount(family)
    if len(sizes) < 2 * FOLDS:
        raise ManyviewsError(
            f"Training needs at least {2 * FOLDS} distinct posts, and there are {len(sizes)}. "
            "Posts that share a text or an id count as one; check --text-column and --id-column."
        )
    label = np.empty(len(sizes), np.int64)
    label[family] = dataset.overall
    order = np.random.default_rng(seed).permutation(len(sizes))
    load = np.zeros((len(dataset.labels) + 1, FOLDS))
    fold = np.empty(len(sizes), np.int64)
    for member in order[np.argsort(-sizes[order], kind="stable")]:
        fold[member] = np.lexsort((load.sum(axis=0), load[label[member]]))[0]
        load[label[member], fold[member]] += sizes[member]
    return fold[family]


def held_out_masks(dataset: Dataset, folds: Array, cross_validate: bool) -> list[Array]:
    """For each split, which (post, perspective) labels its heads must not see."""
    if dataset.validation is not None:
        return [dataset.validation]
    held = range(FOLDS if cross_validate else 1)
    return [np.broadcast_to((folds == fold)[:, None], dataset.targets.shape) for fold in held]
