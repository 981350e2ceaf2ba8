"""A new bundle against an old one, on the same posts."""

from pathlib import Path

import numpy as np

from manyviews_score.arrays import Array
from manyviews_score.errors import ManyviewsError, listing, log
from manyviews_score.format.labels import label_key
from manyviews_score.format.manifest import Manifest
from manyviews_train.assess.measures import Measured
from manyviews_train.assess.results import Against, Flip, GroupChange
from manyviews_train.data.annotations import Annotations
from manyviews_train.data.votes import NO_LABEL
from manyviews_train.fit.metrics import bootstrap_f1, interval
from manyviews_train.runs.history import history_of

_MOST_FLIPS = 1000


def check_comparable(new: Manifest, old: Manifest) -> None:
    keys = [
        [list(map(label_key, own)) for own in m.merged_labels or [[label] for label in m.labels]]
        for m in (new, old)
    ]
    if keys[0] != keys[1]:
        raise ManyviewsError(
            f"The bundles predict different things: {listing(new.merged_labels or new.labels)} against "
            f"{listing(old.merged_labels or old.labels)}, where the positive label is last."
        )


def warn_if_merely_previous(new: Path, old: Path) -> None:
    """Nothing records which bundle was deployed, so this cannot be an error."""
    previous, before_that, *_ = history_of(new)
    if old.resolve() == previous and before_that.exists():
        log.warning(
            "%s is only the last bundle that was replaced. If it failed its own gate, the one in service is "
            "older, such as %s. Export candidates to a folder of their own, as docs/evaluation.md shows.",
            *(old, before_that.name),
        )


def _mean_probability(name: str, side: Measured, weights: Array) -> float:
    probabilities = side.said.calibrated.probabilities[:, side.scorer.perspectives.index(name), -1]
    return float(np.average(probabilities, weights=weights[side.said.sample]))


def _group_change(name: str, new: Measured, old: Measured, weights: Array) -> GroupChange:
    after, before = (side.result.perspectives[name] for side in (new, old))
    shift = _mean_probability(name, new, weights) - _mean_probability(name, old, weights)
    change, loss = after.macro_f1 - before.macro_f1, None
    if after.own_macro_f1 is not None and before.own_macro_f1 is not None:
        change = after.own_macro_f1 - before.own_macro_f1
    if after.own_log_loss is not None and before.own_log_loss is not None:
        loss = after.own_log_loss - before.own_log_loss
    return GroupChange(macro_f1=change, log_loss=loss, mean_probability=shift)


def against(
    new: Measured, old: Measured, annotations: Annotations, truth: Array, min_gain: float | None
) -> Against:
    """Without a `min_gain`, only a bundle that is clearly worse fails."""
    known, labels = truth != NO_LABEL, new.scorer.manifest.labels
    posts, weights = annotations.posts, annotations.post_weights()
    new_f1, old_f1 = (
        bootstrap_f1(truth[known], side.predicted[known], weights[known]) for side in (new, old)
    )
    low, high = interval(new_f1 - old_f1)
    flipped = np.flatnonzero(known & (new.predicted != old.predicted))
    mended, broken = (side.predicted[flipped] == truth[flipped] for side in (new, old))
    moves = np.abs(new.said.probability[flipped] - old.said.probability[flipped]).max(axis=1)
    flips = [
        Flip(
            **posts.select("id", "text").row(row, named=True),
            old=labels[old.predicted[row]],
            new=labels[new.predicted[row]],
            truth=labels[truth[row]],
        )
        for row in flipped[np.lexsort((-moves, ~broken))[:_MOST_FLIPS]].tolist()
    ]
    # A pseudonym stands for another person in each run.
    shared = [
        p.name
        for p in new.scorer.manifest.perspectives
        if p.annotators != 1 and p.name in new.result.perspectives and p.name in old.result.perspectives
    ]
    return Against(
        bundle=old.result.bundle,
        bundle_id=old.result.bundle_id,
        macro_f1=old.result.macro_f1,
        gain=new.result.macro_f1 - old.result.macro_f1,
        gain_interval=(low, high),
        auc_gain=None
        if new.result.auc is None or old.result.auc is None
        else new.result.auc - old.result.auc,
        verdict="better" if low > 0 else "worse" if high < 0 else "no clear difference",
        passes=high >= 0 if min_gain is None else low >= min_gain,
        flipped=len(flipped),
        mended=mended.sum(),
        broken=broken.sum(),
        flips=flips,
        perspectives={name: _group_change(name, new, old, weights) for name in shared},
        seen_in_training=old.result.seen_in_training,
    )
