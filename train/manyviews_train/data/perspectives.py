"""Which groups of annotators get a perspective, and under what name."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import polars as pl

from manyviews_score.arrays import Array
from manyviews_score.errors import ManyviewsError, listing, log
from manyviews_score.folders import digest
from manyviews_score.format.manifest import MAX_PERSPECTIVES, Perspective
from manyviews_score.format.naming import score_columns
from manyviews_score.options import FEWEST_ANNOTATORS
from manyviews_train.config import VoteConfig
from manyviews_train.data.annotations import Annotations
from manyviews_train.data.dataset import Dataset
from manyviews_train.data.votes import NO_GROUP

MIN_POSTS = 10
MIN_VOTES_PER_LABEL = 2
EVERYONE = "all", "annotators"
_ROWS_PER_CELL = 1.05  # up to this, rows are one per group but for a few repeated texts


def trait_columns(annotations: Annotations) -> pl.DataFrame:
    """Without traits, everyone is one group."""
    trait, value = EVERYONE
    everyone = pl.repeat(value, len(annotations.judgements), eager=True).to_frame(trait)
    return annotations.traits if annotations.traits.width else everyone


def memberships_of(traits: pl.DataFrame, place: Callable[[str, str], int]) -> Array:
    """(judgements, traits): the place of each trait's value, or NO_GROUP where it is missing."""
    columns = []
    for trait in traits:
        places = {value: place(trait.name, value) for value in trait.drop_nulls().unique()}
        columns.append(trait.replace_strict(places, default=NO_GROUP, return_dtype=pl.Int64).to_numpy())
    return np.stack(columns, axis=1)


def _pseudonyms(annotations: Annotations) -> dict[tuple[str, str], str]:
    """Numbered in an order that depends on the private data, so that it says nothing about the ids."""
    secret = digest(annotations.posts["text"].to_list())
    names: dict[tuple[str, str], str] = {}
    for trait in sorted(annotations.personal & set(annotations.traits.columns)):
        people = annotations.traits[trait].drop_nulls().unique()
        values = sorted(people, key=lambda value: digest([secret, value]))
        names |= {(trait, value): f"person{number:03}" for number, value in enumerate(values, 1)}
    return names


def _are_group_labels(annotations: Annotations) -> bool:
    """Whether the rows are already one per post and group."""
    judgements, traits = annotations.judgements, trait_columns(annotations)
    if judgements["annotator"].count() or traits.width > 1:
        return False
    cells = pl.DataFrame({"post": judgements["post"], "group": traits.to_series()}).n_unique()
    return len(judgements) <= _ROWS_PER_CELL * cells


def _with_groups(
    annotations: Annotations, groups: list[tuple[str, str]], by_majority: bool, ordinal: bool
) -> Dataset:
    places, aliases = {group: place for place, group in enumerate(groups)}, _pseudonyms(annotations)
    memberships = memberships_of(trait_columns(annotations), lambda *group: places.get(group, NO_GROUP))
    pseudonyms = {
        f"{trait}_{aliases[trait, value]}": value for trait, value in groups if (trait, value) in aliases
    }
    dataset = Dataset(annotations, [], memberships, pseudonyms, by_majority, ordinal)
    members = (
        pl.DataFrame(memberships).with_columns(annotations.judgements["annotator"]).unpivot(index="annotator")
    )
    annotators = dict(members.drop_nulls().group_by("value").agg(pl.col("annotator").n_unique()).iter_rows())
    perspectives = []
    for place, own in enumerate(dataset.cells.by_perspective(len(groups))):
        (trait, value), counts = groups[place], dataset.cells.counts[own]
        perspective = Perspective(
            trait=trait,
            value=aliases.get((trait, value), value),
            annotators=annotators.get(place),
            posts=int(counts.any(axis=1).sum()),
            label_counts=np.ceil(counts.sum(axis=0, dtype=np.float64).round(3)).astype(int).tolist(),
        )
        perspectives.append(perspective)
    return replace(dataset, perspectives=perspectives)


def _why_left_out(perspective: Perspective, personal: bool, by_majority: bool, fewest: int) -> str | None:
    if personal and not by_majority:
        return None  # someone who said little is taken to be much like everyone
    is_group = not personal and (perspective.trait, perspective.value) != EVERYONE
    if is_group and (perspective.annotators or fewest) < fewest:
        return "fewer than three annotators, so it would describe individuals"
    if perspective.posts < MIN_POSTS:
        return f"fewer than {MIN_POSTS} labelled posts"
    if sum(count >= MIN_VOTES_PER_LABEL for count in perspective.label_counts) < 2:
        return "only one label in use"
    return None


def _fewest_annotators(dataset: Dataset) -> int:
    """A pilot study whose largest groups are pairs would otherwise get no model at all."""
    if (
        max((each.annotators or 0 for each in dataset.perspectives), default=0) != 2
        or not dataset.annotations.traits.width
    ):
        return FEWEST_ANNOTATORS
    log.warning(
        "No group has three annotators. Those of two are kept: they describe individuals, as the card will "
        "say"
    )
    return 2


def _all_groups(annotations: Annotations) -> list[tuple[str, str]]:
    traits, aliases = trait_columns(annotations), _pseudonyms(annotations)
    groups = [(trait.name, value) for trait in traits for value in trait.drop_nulls().unique().sort()]
    if len(groups) > MAX_PERSPECTIVES:
        raise ManyviewsError(
            f"--by gives {len(groups):,} perspectives, and the limit is {MAX_PERSPECTIVES:,}."
        )
    return sorted(groups, key=lambda g: (traits.columns.index(g[0]), aliases.get(g, g[1]).casefold()))


def make_dataset(annotations: Annotations, config: VoteConfig) -> Dataset:
    """Labels that may be ratings are taken as such, until fit.scale has tried both ways."""
    if config.scale == "ordinal" and any(isinstance(name, str) for name in annotations.labels.names):
        raise ManyviewsError(
            f"--scale ordinal needs numbers, and the labels are {listing(annotations.labels.names)}."
        )
    by_majority = config.learn_from == "majority" or _are_group_labels(annotations)
    ordinal = config.scale != "nominal" and annotations.labels.may_be_ratings
    groups, left_out = _all_groups(annotations), defaultdict(list)
    dataset = _with_groups(annotations, groups, by_majority, ordinal)
    fewest = _fewest_annotators(dataset)
    for group, perspective, personal in zip(
        list(groups), dataset.perspectives, dataset.personal, strict=True
    ):
        if reason := _why_left_out(perspective, personal, by_majority, fewest):
            left_out[reason].append("=".join(group))
            groups.remove(group)
    reasons = [f"{', '.join(names)} ({reason})" for reason, names in left_out.items()]
    if not groups:
        raise ManyviewsError(
            f"No group has enough to learn from: {'; '.join(reasons)[:600] or 'all traits are missing'}."
        )
    for reason in reasons:
        log.warning("Left out: %s", reason)
    dataset = _with_groups(annotations, groups, by_majority, ordinal) if reasons else dataset
    columns = Counter(score_columns(dataset.labels, [each.name for each in dataset.perspectives], ordinal))
    if repeated := [name for name, count in columns.items() if count > 1]:
        raise ManyviewsError(f"Two perspectives would share the column {listing(repeated)}. Rename a trait.")
    return dataset


def warn_if_anonymous(dataset: Dataset) -> None:
    annotations = dataset.annotations
    if annotations.judgements["annotator"].count() or (dataset.by_majority and not annotations.traits.width):
        return
    likely, advice = annotations.likely_annotator, "Name one with --annotator-column."
    log.warning(
        "No annotator column was found, so it could not be checked that each group has three annotators or "
        "more, that its differences are not one person's, or that nobody judged a post twice. %s",
        f"If {likely!r} names them, pass --annotator-column {likely!r}." if likely else advice,
    )
