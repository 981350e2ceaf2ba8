"""A window is the rows that are sorted, deduplicated and checkpointed together."""

from collections.abc import Sequence
from typing import NamedTuple

from manyviews_score.format.manifest import Description
from manyviews_score.runtime.devices import CPU
from manyviews_score.threads import usable_cores

# Rough on purpose: a window should hold seconds of work, within a factor of a few.
_WINDOW_FLOPS = {"core": 2e12, "gpu": 4e14}
_MOST_ROWS = {"core": 16_384, "gpu": 65_536}
_TYPICAL_TEXT_TOKENS = 40
_MOST_SCORES = 4_000_000


class WindowPlan(NamedTuple):
    rows: int
    in_flight: int


def window_plan(model: Description, devices: Sequence[str]) -> WindowPlan:
    cores = usable_cores()
    kind, units = ("core", cores) if devices[0] == CPU else ("gpu", len(devices))
    tokens = _TYPICAL_TEXT_TOKENS + min(model.preprocessing.context_tokens, _TYPICAL_TEXT_TOKENS)
    rows = min(
        _WINDOW_FLOPS[kind] * units / (tokens * model.provenance.flops_per_token),
        _MOST_ROWS[kind],
        _MOST_SCORES / (len(model.perspectives) * len(model.labels)),
    )
    in_flight = 2 + cores // 8 if kind == "core" else max(2, min(cores // 2, 6 * units))
    return WindowPlan(max(16, int(rows)), in_flight)
