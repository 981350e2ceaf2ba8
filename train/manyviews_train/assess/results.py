"""What `evaluate` returns. docs/evaluation.md explains each field."""

from typing import Literal

from manyviews_score.format.labels import Label
from manyviews_score.format.manifest import Quality
from manyviews_score.format.records import Record
from manyviews_score.options import Precision, Rule


class PerspectiveResult(Record):
    """`macro_f1` and `auc` are against everyone's majority, and `own_*` against the group's labels."""

    macro_f1: float
    auc: float | None
    own_posts: int = 0
    own_macro_f1: float | None = None
    own_soft_distance: float | None = None
    own_log_loss: float | None = None
    own_calibration_error: float | None = None


class LabelResult(Record):
    posts: int
    precision: float | None
    recall: float | None


class Slice(Quality):
    """The judgements that have one value of a `--by` column. The gains are over the old bundle, if any."""

    macro_f1_interval: tuple[float, float]
    gain: float | None = None
    gain_interval: tuple[float, float] | None = None


class Flip(Record):
    """A post to which the old and the new bundle give different labels."""

    id: str | None
    text: str
    old: Label
    new: Label
    truth: Label


class GroupChange(Record):
    """New less old: against the group's own labels where the data has them, and otherwise the majority's."""

    macro_f1: float
    log_loss: float | None
    mean_probability: float


class Against(Record):
    """The same posts under an older bundle."""

    bundle: str
    bundle_id: str
    macro_f1: float
    gain: float
    gain_interval: tuple[float, float]
    auc_gain: float | None
    verdict: Literal["better", "worse", "no clear difference"]
    passes: bool
    flipped: int  # posts whose label changed
    mended: int  # of those, how many became right
    broken: int  # and how many became wrong
    flips: list[Flip]
    perspectives: dict[str, GroupChange]
    seen_in_training: int | None


class Evaluation(Quality):
    """The top-level figures are for one rule, against each post's majority label."""

    bundle: str
    bundle_id: str
    weighted: bool  # whether all but the counts use the weights of a `sample`
    macro_f1_interval: tuple[float, float]
    baseline_macro_f1: float
    labels: dict[str, LabelResult]
    confusion: list[list[int]]  # (true labels, predicted labels)
    aggregation: Rule
    precision: Precision
    threshold: float | None
    tied_posts: int
    empty_rows: int
    unfamiliar_posts: int
    seen_in_training: int | None
    soft_distance: float | None
    annotator_error: float | None
    rules: dict[Rule, float]
    perspectives: dict[str, PerspectiveResult]
    decision_share: dict[str, float]
    decision_share_uncalibrated: dict[str, float]
    slices: dict[str, dict[str, Slice]]
    against: Against | None = None

    def __repr__(self) -> str:
        return f"Evaluation(macro_f1={self.macro_f1:.3f}, posts={self.posts})"

    __str__ = __repr__  # pydantic's would print every perspective
