"""Prevalence as a chart. Shares of posts and members' rates differ in kind, so each has a panel."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from manyviews_score.answers.cells import Cell
from manyviews_score.arrays import Array
from manyviews_score.charts import MAIN, MUTED, chart, save_picture
from manyviews_score.names import tidy

_MOST_GROUPS, _MOST_TICKS = 9, 24
_ORDERED = re.compile(r"[\d\-:./ TW]+")
_SPREAD = 0.4  # of the distance between cells, over which the groups' points lie side by side


def _percentages(figures: list[Cell], key: str) -> Array:
    return 100 * np.array([each[key] for each in figures], float)


def _has_share(figures: list[Cell]) -> bool:
    return any(each["share"] is not None for each in figures)


def _members(cells: list[Cell]) -> dict[str, list[Cell]]:
    """The populations and groups that have a share somewhere."""
    populations = {
        f"population, by {trait}": [cell["populations"][trait] for cell in cells]
        for trait in cells[0]["populations"]
    }
    groups = {name: [cell["perspectives"][name] for cell in cells] for name in cells[0]["perspectives"]}
    shown = [(name, figures) for name, figures in (populations | groups).items() if _has_share(figures)]
    return dict(shown[:_MOST_GROUPS])


def _draw_shares(axes: Any, places: Array, figures: list[Cell], **style: Any) -> None:
    share, low, high = (_percentages(figures, key) for key in ("share", "low", "high"))
    axes.errorbar(places, share, [share - low, high - share], marker="o", **style)


def _draw_readings(axes: Any, places: Array, cells: list[Cell], line: str) -> None:
    readings = ("model_share", "mean probability", MAIN), ("shifted_share", "if only the rate changed", MUTED)
    for key, label, colour in readings:
        if any(cell[key] is not None for cell in cells):
            axes.plot(places, _percentages(cells, key), marker="x", linestyle=line, color=colour, label=label)
    axes.set_title("The model's readings. Without labels, these are not estimates of the share")
    axes.legend()


def draw(cells: list[Cell], by: list[str], path: Path) -> None:
    names = [tidy(", ".join(str(cell[column]) for column in by))[:40] or "all posts" for cell in cells]
    line = "-" if all(map(_ORDERED.fullmatch, names)) else ""  # a line joins only dates and numbers
    places = np.arange(len(cells))
    step = 1 + len(cells) // _MOST_TICKS
    members = _members(cells)
    with chart(9, 7.5 if members else 4.5) as figure:
        panels = figure.subplots(2 if members else 1, sharex=True, squeeze=False)[:, 0]
        estimand = next((cell["estimand"] for cell in cells if cell["estimand"]), None)
        if estimand:
            _draw_shares(panels[0], places, cells, color=MAIN, linestyle=line)
            panels[0].set_title(f"Posts that {estimand} would give the positive label, with 95% intervals")
        else:
            _draw_readings(panels[0], places, cells, line)
        for number, (name, figures) in enumerate(members.items()):
            offset = _SPREAD * ((number + 0.5) / len(members) - 0.5)
            label = tidy(name).lstrip("_")  # matplotlib hides a label that starts with one
            _draw_shares(panels[1], places + offset, figures, linestyle=line, linewidth=1, label=label)
        if members:
            panels[1].set_title("Posts that one member of a group would give it")
            panels[1].legend(loc="upper left", bbox_to_anchor=(1, 1))
        for axes in panels:
            axes.set(ylabel="Per cent", ylim=(0, None))
        panels[-1].set_xticks(places[::step], names[::step], rotation=40, ha="right")
        panels[-1].set(xlabel=tidy(", ".join(by)))
        save_picture(figure, path)
