"""Groups' rates as a chart."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from manyviews_score.charts import MAIN, MUTED, ROW_HEIGHT, chart, name_rows, save_picture
from manyviews_score.names import tidy
from manyviews_train.people.results import TraitFindings, TraitStudy

_MOST_GROUPS = 30


def panel_height(study: TraitStudy) -> float:
    return 1.3 + ROW_HEIGHT * min(len(study.groups), _MOST_GROUPS)


def draw_rates(axes: Any, study: TraitStudy) -> None:
    """The largest groups. A line parts the sets that cannot be compared."""
    largest = sorted(study.groups, key=lambda name: -study.groups[name].annotators)[:_MOST_GROUPS]
    names = sorted(sorted(largest), key=lambda name: study.set_of(name) or math.inf)
    groups, places = [study.groups[name] for name in names], np.arange(len(names))
    rate, low, high, raw = np.array(
        [[own.rate, own.low, own.high, own.unadjusted] for own in groups], float
    ).T
    rate[np.isnan(low)] = np.nan  # without an interval it is not adjusted
    margins = [rate - low, high - rate]
    axes.errorbar(rate, places, None, margins, "o", color=MAIN, capsize=3, label="Adjusted, 95% interval")
    axes.plot(raw, places, "x", color=MUTED, label="Unadjusted")
    for place in np.flatnonzero(np.diff([study.set_of(name) or 0 for name in names])):
        axes.axhline(place + 0.5, color=MUTED, linewidth=0.5)
    name_rows(axes, list(map(tidy, names)))
    axes.set(xlabel=tidy(study.measure))


def plot_rates(traits: Mapping[str, TraitFindings], path: Path) -> None:
    heights = list(map(panel_height, traits.values()))
    with chart(7, sum(heights)) as figure:
        panels = figure.subplots(len(traits), squeeze=False, height_ratios=heights)[:, 0]
        for axes, (name, study) in zip(panels, traits.items(), strict=True):
            draw_rates(axes, study)
            apart = ": compare groups only between the same two lines" if len(study.sets) > 1 else ""
            axes.set_title(tidy(name) + apart, loc="left")
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
        save_picture(figure, path)
