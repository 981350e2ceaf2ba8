"""Groups of annotators, and what each group's majority says about each post."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from manyviews_score.arrays import Array
from manyviews_score.errors import ManyviewsError, listing, log
from manyviews_score.folders import digest
from manyviews_score.format.manifest import MAX_PERSPECTIVES, CleaningStep, Label, Perspective
from manyviews_score.format.naming import score_columns
from manyviews_train.data.annotations import Annotations

NO_LABEL = -1
MIN_POSTS = 10
MIN_POSTS_PER_LABEL = 2
MAX_CELLS = 200_000_000  # posts x perspectives x classes
EVERYONE = ("all", "annotators")


@dataclass(frozen=True)
class Dataset:
    labels: list[Label]
    posts: pl.DataFrame  # id, text, context
    perspectives: list[Perspective]
    targets: Array  # (posts, perspectives): each group's majority, or NO_LABEL
    counts: Array  # (posts, labels): everyone's judgements
    validation: Array | None = None  # (posts, perspectives): a split that came with the data
    pseudonyms: dict[str, str] = field(default_factory=dict)
    cleaning: Sequence[CleaningStep] = ()

    @property
    def overall(self) -> Array:
        return majority(self.counts)

    def take(self, rows: Array) -> "Dataset":
        validation = None if self.validation is None else self.validation[rows]
        posts, targets, counts = self.posts[rows], self.targets[rows], self.counts[rows]
        return replace(self, posts=posts, targets=targets, counts=counts, validation=validation)


def majority(counts: Array) -> Array:
    """The commonest label along the last axis, or NO_LABEL for a tie."""
    tied = (counts == counts.max(axis=-1, keepdims=True)).sum(axis=-1) > 1
    return np.where(tied, NO_LABEL, counts.argmax(axis=-1))


def one_hot(labels: Array, classes: int) -> Array:
    """All zeros where there is no label."""
    return (labels[..., None] == np.arange(classes)).astype(np.float32)


def groups(annotations: Annotations) -> Iterator[tuple[str, str, Annotations]]:
    """Each trait value with its members' judgements."""
    if not annotations.traits.width:
        yield *EVERYONE, annotations
    for trait in annotations.traits:
        members = annotations.judgements.with_columns(value=trait).drop_nulls("value")
        for (value,), judgements in sorted(members.partition_by("value", as_dict=True).items()):
            yield trait.name, str(value), replace(annotations, judgements=judgements)


def _why_left_out(label_counts: Array) -> str | None:
    if label_counts.sum() < MIN_POSTS:
        return f"fewer than {MIN_POSTS} posts with a majority"
    if (label_counts >= MIN_POSTS_PER_LABEL).sum() < 2:
        return "only one label in use"
    return None


def _check_size(annotations: Annotations) -> None:
    count = sum(trait.drop_nulls().n_unique() for trait in annotations.traits) or 1
    if count > MAX_PERSPECTIVES:
        raise ManyviewsError(f"--by gives {count:,} perspectives, and the limit is {MAX_PERSPECTIVES:,}.")
    if count * len(annotations.posts) * len(annotations.labels) > MAX_CELLS:
        raise ManyviewsError(f"Posts x perspectives x classes is past the limit of {MAX_CELLS:,}.")


def _pseudonyms(annotations: Annotations) -> dict[tuple[str, str], str]:
    """Numbered in an order that depends on the private data, so that it says nothing about the ids."""
    secret = digest(annotations.posts["text"].to_list())
    names: dict[tuple[str, str], str] = {}
    for trait in sorted(annotations.personal & set(annotations.traits.columns)):
        people = annotations.traits[trait].drop_nulls().unique()
        values = sorted(people, key=lambda value: digest([secret, value]))
        names |= {(trait, value): f"person{number:03}" for number, value in enumerate(values, 1)}
    return names


def make_dataset(annotations: Annotations) -> Dataset:
    _check_size(annotations)
    pseudonyms = _pseudonyms(annotations)
    kept: list[tuple[Perspective, Array, Array]] = []
    left_out: dict[str, list[str]] = {}
    for trait, value, group in groups(annotations):
        targets = majority(group.label_counts())
        label_counts = np.bincount(targets[targets != NO_LABEL], minlength=len(annotations.labels))
        if reason := _why_left_out(label_counts):
            left_out.setdefault(reason, []).append(f"{trait}={value}")
            continue
        perspective = Perspective(
            trait=trait,
            value=pseudonyms.get((trait, value), value),
            annotators=group.judgements["annotator"].drop_nulls().n_unique() or None,
            label_counts=label_counts.tolist(),
        )
        held = np.zeros(len(targets), bool)
        held[group.judgements.filter(pl.col("validation").cast(pl.Boolean))["post"].to_numpy()] = True
        kept.append((perspective, targets, held))
    reasons = [f"{', '.join(names)} ({reason})" for reason, names in left_out.items()]
    if not kept:
        raise ManyviewsError(
            f"No group has enough to learn from: {'; '.join(reasons)[:600] or 'all traits are missing'}."
        )
    for reason in reasons:
        log.warning("Left out: %s", reason)
    order = {trait: place for place, trait in enumerate(annotations.traits.columns)}
    kept.sort(key=lambda item: (order.get(item[0].trait, 0), item[0].value.casefold()))
    perspectives, all_targets, all_held = zip(*kept, strict=True)
    columns = Counter(score_columns(annotations.labels, [perspective.name for perspective in perspectives]))
    if repeated := [name for name, count in columns.items() if count > 1]:
        raise ManyviewsError(f"Two perspectives would share the column {listing(repeated)}. Rename a trait.")
    has_split = annotations.judgements["validation"].null_count() == 0
    return Dataset(
        labels=annotations.labels,
        posts=annotations.posts,
        perspectives=list(perspectives),
        targets=np.stack(all_targets, axis=1).astype(np.int8),
        counts=annotations.label_counts(),
        validation=np.stack(all_held, axis=1) if has_split else None,
        cleaning=annotations.cleaning,
        pseudonyms={f"{trait}_{name}": value for (trait, value), name in pseudonyms.items()},
    )
