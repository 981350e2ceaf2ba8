"""The look that every chart shares."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from manyviews_score.errors import ManyviewsError
from manyviews_score.folders import whole_file

MAIN, MUTED = "#1f6f8b", "#a8a297"
ROW_HEIGHT = 0.24  # in inches, of a named row
_NAME_CHARS = 26
_KINDS = "png", "svg", "pdf"
_STYLE: Any = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 10,
    "legend.frameon": False,
}


@contextmanager
def chart(width: float, height: float) -> Iterator[Any]:
    """A figure, in inches. Save it inside the block."""
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a name that the font lacks is still in the tables
        yield Figure((width, height), layout="constrained")


def name_rows(axes: Any, names: Sequence[str]) -> None:
    """From the top down. A long name keeps its end, where perspectives differ."""
    short = [name if len(name) <= _NAME_CHARS else f"…{name[1 - _NAME_CHARS :]}" for name in names]
    axes.set_yticks(range(len(names)), short)
    axes.set_ylim(len(names) - 0.5, -0.5)


def picture_kind(path: Path) -> str:
    if (kind := path.suffix[1:].lower()) not in _KINDS:
        raise ManyviewsError(f"End the plot's name in .{', .'.join(_KINDS)}.")
    return kind


def save_picture(figure: Any, path: Path) -> None:
    with whole_file(path) as temporary:
        figure.savefig(temporary, format=picture_kind(path), dpi=150)
