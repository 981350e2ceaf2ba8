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
    """Draw the largest groups' rates, with a line between sets of groups that cannot be compared."""
    largest = sorted(study.groups, key=lambda name: -study.groups[name].annotators)[:_MOST_GROUPS]
    names = sorted(largest, key=lambda name: (study.set_of(name) or math.inf, name))
    groups = [study.groups[name] for name in names]
    rows = np.arange(len(names))
    # None becomes NaN, which is not drawn.
    rate, low, high = np.array([[group.adjusted, group.low, group.high] for group in groups], float).T
    margins = [rate - low, high - rate]
    axes.errorbar(rate, rows, xerr=margins, fmt="o", color=MAIN, capsize=3, label="Adjusted, 95% interval")
    axes.plot([group.unadjusted for group in groups], rows, "x", color=MUTED, label="Unadjusted")
    sets = [study.set_of(name) or 0 for name in names]
    for last_of_set in np.flatnonzero(np.diff(sets)):
        axes.axhline(last_of_set + 0.5, color=MUTED, linewidth=0.5)
    name_rows(axes, list(map(tidy, names)))
    axes.set(xlabel=tidy(study.measure))


def plot_rates(traits: Mapping[str, TraitFindings], path: Path) -> None:
    heights = list(map(panel_height, traits.values()))
    with chart(7, sum(heights)) as figure:
        panels = figure.subplots(len(traits), squeeze=False, height_ratios=heights)[:, 0]
        for axes, (name, study) in zip(panels, traits.items(), strict=True):
            draw_rates(axes, study)
            caution = ": compare groups only between the same two lines" if len(study.sets) > 1 else ""
            axes.set_title(tidy(name) + caution, loc="left")
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
        save_picture(figure, path)
