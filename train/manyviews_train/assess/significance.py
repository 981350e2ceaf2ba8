"""Intervals and tests for a comparison, over seeds and over test posts."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy import stats

from manyviews_score.arrays import Array
from manyviews_score.errors import ManyviewsError
from manyviews_score.format.aggregation import RULES
from manyviews_score.format.records import Record
from manyviews_score.options import Rule
from manyviews_train.fit.metrics import bootstrap_f1, interval, macro_f1

ALPHA = 0.05
_ROUNDING_ERROR = 1e-12
_FIXED_SPLIT = (
    "The split is fixed, so seeds repeat one experiment, and there is no test or interval over them."
)


class Arm(NamedTuple):
    """One compared configuration, which is one row of the results."""

    model: str
    groups: str  # real, none or shuffled
    calibration: str
    rule: Rule

    @classmethod
    def parse(cls, text: str | None, models: Sequence[str], calibrations: Sequence[str]) -> "Arm":
        """From MODEL/CALIBRATION/RULE, of which the last parts or all may be left out."""
        given = text.split("/") if text else []
        defaults = [models[0], calibrations[-1], "sum-confidence"]
        model, calibration, rule_name, *extra = given + defaults[len(given) :]
        rule = next((rule for rule in RULES if rule == rule_name), None)
        if model not in models or calibration not in calibrations or rule is None or extra:
            raise ManyviewsError(f"The reference {text!r} is not among the compared MODEL/CALIBRATION/RULE.")
        return cls(model, "real", calibration, rule)

    @property
    def name(self) -> str:
        return f"{self.model}/{self.calibration}/{self.rule}"


@dataclass(frozen=True)
class Outcomes:
    """What the fits gave. Each list has one entry per seed.

    Attributes:
        labels: (test posts,) predicted labels.
        shares: By "model/calibration", each perspective's share of the decisions.
        seconds: By (model, groups), the time of each stage.
    """

    labels: dict[Arm, list[Array]] = field(default_factory=lambda: defaultdict(list))
    shares: dict[str, list[dict[str, float]]] = field(default_factory=lambda: defaultdict(list))
    seconds: dict[tuple[str, str], list[dict[str, float]]] = field(default_factory=lambda: defaultdict(list))


class Row(Record):
    model: str
    groups: str
    calibration: str
    rule: Rule
    macro_f1: float
    by_seed: list[float]
    seed_interval: tuple[float, float] | None
    post_interval: tuple[float, float]
    gain: float
    gain_interval: tuple[float, float] | None  # valid for one arm that was chosen in advance
    # Valid for all arms with real groups at once, and so for the best. None for the reference and controls.
    simultaneous_gain_interval: tuple[float, float] | None = None
    p_value: float | None


class Timing(Record):
    model: str
    groups: str
    stages: dict[str, float]


class Comparison(Record):
    verdict: list[str]
    rows: list[Row]
    seconds: list[Timing]
    decision_share: dict[str, dict[str, float]]
    notes: list[str]


class _Score(NamedTuple):
    """An arm's macro-F1, or the difference between two arms' on the same seeds and resamples."""

    by_seed: Array  # (seeds,)
    resampled: Array  # (resamples,), each a mean over the seeds

    def minus(self, other: "_Score") -> "_Score":
        return _Score(self.by_seed - other.by_seed, self.resampled - other.resampled)


def simultaneous_intervals(estimates: Array, resampled: Array) -> Array:
    """95% intervals that hold together, so that one stays valid when it is picked for its estimate.

    Each is estimate ± c * standard error, where c is the 95th percentile over the resamples of the largest
    standardised deviation of any estimate. This is the single-step max-t method (Westfall and Young, 1993).
    Unlike Bonferroni's correction, it costs little where the estimates are strongly correlated.

    Args:
        estimates: (estimates,).
        resampled: (estimates, resamples), all from the same bootstrap resamples.

    Returns:
        (estimates, 2): the low and high ends.
    """
    standard_errors = resampled.std(axis=1, ddof=1)
    # An arm that predicts exactly as the reference does has no error, and must not affect the others.
    varies = standard_errors > _ROUNDING_ERROR
    deviations = np.abs(resampled[varies] - estimates[varies, None]) / standard_errors[varies, None]
    critical_value = np.quantile(deviations.max(axis=0, initial=0), 1 - ALPHA)
    margins = critical_value * standard_errors
    return np.stack([estimates - margins, estimates + margins], axis=1)


def _simultaneous_by_arm(gains: Mapping[Arm, _Score]) -> dict[Arm, tuple[float, float]]:
    if not gains:
        return {}
    estimates = np.array([gain.by_seed.mean() for gain in gains.values()])
    resampled = np.stack([gain.resampled for gain in gains.values()])
    intervals = simultaneous_intervals(estimates, resampled).tolist()
    return {arm: (low, high) for arm, (low, high) in zip(gains, intervals, strict=True)}


def _means(per_seed: Sequence[dict[str, float]]) -> dict[str, float]:
    return {key: float(np.mean([figures[key] for figures in per_seed])) for key in per_seed[0]}


def _seed_interval(scores: Array) -> tuple[float, float] | None:
    """Student's t interval for the mean over seeds."""
    if len(scores) < 2:
        return None
    margin = stats.t.ppf(1 - ALPHA / 2, len(scores) - 1) * stats.sem(scores)
    return float(scores.mean() - margin), float(scores.mean() + margin)


def _seed_p_value(gains: Array, tests: int) -> float:
    """Wilcoxon's signed-rank test over seeds, with Bonferroni's correction."""
    if not gains.any():
        return 1.0
    return min(1.0, tests * float(stats.wilcoxon(gains).pvalue))


def family_of(arms: Iterable[Arm], reference: Arm) -> list[Arm]:
    """The arms that differ from the reference in one field. Testing every pair would leave no power."""

    def differences(arm: Arm) -> int:
        return sum(value != reference_value for value, reference_value in zip(arm, reference, strict=True))

    return [arm for arm in arms if differences(arm) == 1]


def too_few_seeds(seeds: int, tests: int) -> list[str]:
    """A warning if the corrected Wilcoxon test cannot be significant, whatever the scores."""
    smallest_p_value = 2.0 ** (1 - seeds)  # two-sided, when every seed's gain has the same sign
    if tests * smallest_p_value <= ALPHA:
        return []
    needed = int(np.ceil(1 - np.log2(ALPHA / tests)))
    return [f"With {seeds} seed(s) the test over seeds cannot reject anything at {ALPHA}; it needs {needed}."]


def _points(low: float, high: float) -> str:
    return f"{100 * low:+.1f} to {100 * high:+.1f} points"


def _verdict(rows: Mapping[Arm, Row], reference: Arm) -> str:
    contenders = [arm for arm in rows if arm.groups == "real" and arm != reference]
    best = max([reference, *contenders], key=lambda arm: rows[arm].macro_f1)  # the reference wins a tie
    opening = f"{best.name} scores highest, with macro-F1 {100 * rows[best].macro_f1:.1f}"
    gain = rows[best].simultaneous_gain_interval
    if gain is None:
        return f"{opening}. It is the reference."
    finding = "beats" if gain[0] > 0 else "cannot be told from"
    correction = f", corrected for picking the best of {len(contenders)}" if len(contenders) > 1 else ""
    return f"{opening}. It {finding} the reference, {reference.name} ({_points(*gain)}{correction})."


def _shuffled_control_verdicts(scores: Mapping[Arm, _Score], reference: Arm) -> list[str]:
    """For each model, under the reference's calibration and rule: do real groups beat shuffled ones?"""
    gains = {}
    for arm, score in scores.items():
        shuffled = arm._replace(groups="shuffled")
        if arm == reference._replace(model=arm.model) and shuffled in scores:
            gains[arm] = score.minus(scores[shuffled])
    if not gains:
        return []
    correction = f", corrected for {len(gains)} models" if len(gains) > 1 else ""
    lines = []
    for arm, (low, high) in _simultaneous_by_arm(gains).items():
        finding = "better than" if low > 0 else "worse than" if high < 0 else "no better than"
        lines.append(
            f"{arm.model}: real groups predict the majority {finding} random ones "
            f"({_points(low, high)}{correction})."
        )
    return [
        *lines,
        "That is about the majority label alone. Whether the groups differ is for `manyviews groups` to say.",
    ]


def _rows(scores: Mapping[Arm, _Score], reference: Arm, redrawn: bool) -> dict[Arm, Row]:
    gains = {arm: score.minus(scores[reference]) for arm, score in scores.items()}
    contenders = {arm: gain for arm, gain in gains.items() if arm.groups == "real" and arm != reference}
    simultaneous = _simultaneous_by_arm(contenders)
    family = family_of(scores, reference)
    rows = {}
    for arm, score in scores.items():
        gain = gains[arm]
        rows[arm] = Row(
            **arm._asdict(),
            macro_f1=float(score.by_seed.mean()),
            by_seed=score.by_seed.tolist(),
            seed_interval=_seed_interval(score.by_seed) if redrawn else None,
            post_interval=interval(score.resampled),
            gain=float(gain.by_seed.mean()),
            gain_interval=None if arm == reference else interval(gain.resampled),
            simultaneous_gain_interval=simultaneous.get(arm),
            p_value=_seed_p_value(gain.by_seed, len(family)) if redrawn and arm in family else None,
        )
    return rows


def _seed_notes(seeds: int, tests: int) -> list[str]:
    method = (
        f"p is a Wilcoxon test over {seeds} seed(s), Bonferroni-corrected for the {tests} rows that "
        "differ from the reference in one respect."
    )
    return [method, *too_few_seeds(seeds, tests)]


def summarise(
    outcomes: Outcomes, truth: Array, reference: Arm, seen_in_training: int, redrawn: bool
) -> Comparison:
    """Score every arm against `truth`, (test posts,). `redrawn` is whether each seed drew a new split."""
    scores = {}
    for arm, labels_by_seed in outcomes.labels.items():
        by_seed = np.array([macro_f1(truth, labels) for labels in labels_by_seed])
        scores[arm] = _Score(by_seed, bootstrap_f1(truth, np.stack(labels_by_seed)))
    rows = _rows(scores, reference, redrawn)

    notes = [
        f"Gains are against {reference.name}, with 95% intervals from a paired bootstrap over the "
        f"{len(truth):,} test posts. The table's intervals each hold alone; the verdict's allows for picking "
        "the best row."
    ]
    if redrawn:
        notes += _seed_notes(len(scores[reference].by_seed), len(family_of(scores, reference)))
    else:
        notes.append(_FIXED_SPLIT)
    if seen_in_training:
        notes.append(f"{seen_in_training:,} test posts have their text in the training data.")
    timings = [
        Timing(model=model, groups=groups, stages=_means(per_seed))
        for (model, groups), per_seed in outcomes.seconds.items()
    ]
    return Comparison(
        verdict=[_verdict(rows, reference), *_shuffled_control_verdicts(scores, reference)],
        rows=list(rows.values()),
        seconds=timings,
        decision_share={name: _means(per_seed) for name, per_seed in outcomes.shares.items()},
        notes=notes,
    )
