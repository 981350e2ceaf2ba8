"""What `evaluate` returns. docs/evaluation.md explains each field."""

from collections.abc import Iterable
from statistics import fmean, harmonic_mean
from typing import Any, Literal, Self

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

    @property
    def has_one_label(self) -> bool:
        return self.baseline_macro_f1 == 1

    @property
    def positive_f1(self) -> float | None:
        """Of two labels, the positive one's F1. None unless the posts have both."""
        *others, positive = self.labels.values()
        if len(others) > 1 or positive.recall is None or not others[0].posts:
            return None
        return harmonic_mean([positive.precision or 0.0, positive.recall])

    def __repr__(self) -> str:
        return f"Evaluation(macro_f1={self.macro_f1:.3f}, posts={self.posts})"

    __str__ = __repr__  # pydantic's would print every perspective


class Gate(Record):
    """The verdict of all the questions that an older bundle has too."""

    bundle: str
    bundle_id: str
    passes: bool
    failing: list[str]


def mean_of_known(figures: Iterable[float | None]) -> float | None:
    known = [figure for figure in figures if figure is not None]
    return fmean(known) if known else None


class Evaluations(Record):
    """What `evaluate` returns for a bundle of several questions. The figures are their means."""

    bundle: str
    bundle_id: str
    macro_f1: float
    positive_f1: float | None  # the macro-F1 of multi-label classification
    auc: float | None
    brier: float
    calibration_error: float
    against: Gate | None
    questions: dict[str, Evaluation]

    @classmethod
    def of(cls, questions: dict[str, Evaluation]) -> Self:
        first, gate = next(iter(questions.values())), None
        if compared := {name: each.against for name, each in questions.items() if each.against}:
            old = next(iter(compared.values()))
            failing = [name for name, change in compared.items() if not change.passes]
            gate = Gate(bundle=old.bundle, bundle_id=old.bundle_id, passes=not failing, failing=failing)
        means: dict[str, Any] = {
            figure: mean_of_known(getattr(each, figure) for each in questions.values())
            for figure in ("positive_f1", "auc", "brier", "calibration_error")
        }
        # Posts that all have one label give no valid macro-F1.
        varied = [each for each in questions.values() if not each.has_one_label]
        means["macro_f1"] = fmean(each.macro_f1 for each in varied or questions.values())
        return cls(bundle=first.bundle, bundle_id=first.bundle_id, against=gate, questions=questions, **means)

    def __repr__(self) -> str:
        return f"Evaluations(macro_f1={self.macro_f1:.3f}, questions={len(self.questions)})"

    __str__ = __repr__
