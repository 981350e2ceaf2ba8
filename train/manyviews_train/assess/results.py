"""What `evaluate` returns. docs/evaluation.md explains each field."""

from manyviews_score.format.manifest import Quality
from manyviews_score.format.records import Record
from manyviews_score.options import Precision, Rule


class PerspectiveResult(Record):
    macro_f1: float
    auc: float | None
    own_posts: int = 0
    own_macro_f1: float | None = None
    own_soft_distance: float | None = None
    own_log_loss: float | None = None
    own_calibration_error: float | None = None


class Evaluation(Quality):
    """The top-level figures are for one rule, against each post's majority label."""

    macro_f1_interval: tuple[float, float]
    aggregation: Rule
    precision: Precision
    threshold: float | None
    tied_posts: int
    unfamiliar_posts: int
    seen_in_training: int | None
    soft_distance: float | None
    annotator_error: float | None
    rules: dict[Rule, float]
    perspectives: dict[str, PerspectiveResult]
    decision_share: dict[str, float]
    decision_share_uncalibrated: dict[str, float]

    def __repr__(self) -> str:
        return f"Evaluation(macro_f1={self.macro_f1:.3f}, posts={self.posts})"

    __str__ = __repr__  # pydantic's would print every perspective
