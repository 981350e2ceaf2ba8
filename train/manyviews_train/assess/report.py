"""The evaluation as one HTML page that needs no other file and runs no script."""

import base64
import io
import warnings
from collections.abc import Sequence
from pathlib import Path

import jinja2
import matplotlib
import numpy as np
import polars as pl
from matplotlib.figure import Figure

from manyviews_score.arrays import Array
from manyviews_score.folders import whole_file
from manyviews_score.format.aggregation import Verdicts
from manyviews_score.format.manifest import Manifest
from manyviews_train.assess.presentation import evaluation_notes, evaluation_tables
from manyviews_train.assess.results import Evaluation
from manyviews_train.fit.metrics import reliability

_TEMPLATE = Path(__file__).with_name("report.html.jinja")
_BEFORE, _AFTER = "#b9b4ab", "#1f6f8b"
_MOST_POSTS, _MOST_PERSPECTIVES, _DISPUTED_POSTS = 600, 40, 15
_STYLE = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "font.size": 9}


def _picture(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=150, metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()


def _heat_maps(names: Sequence[str], shown: Array, before: Verdicts, after: Verdicts) -> str:
    figure = Figure((10, 1.3 + 0.2 * len(shown)), layout="constrained")
    posts = np.argsort(after.probability[:, -1])[:: 1 + len(after.probability) // _MOST_POSTS]
    panels = figure.subplots(1, 2, sharey=True)
    for axes, verdicts, title in zip(
        panels, (before, after), ("Before calibration", "After calibration"), strict=True
    ):
        cells = verdicts.confidence[np.ix_(posts, shown)].T
        image = axes.imshow(cells, aspect="auto", vmin=0, vmax=1, interpolation="nearest")
        axes.set(title=title, xlabel="Posts, by probability", xticks=[])
        axes.set_yticks(range(len(shown)), [names[index] for index in shown])
    figure.colorbar(image, ax=panels, label="Confidence")
    return _picture(figure)


def _curves_and_shares(
    result: Evaluation, shown: Array, truth: Array, before: Verdicts, after: Verdicts
) -> str:
    figure = Figure((10, max(3.2, 1 + 0.24 * len(shown))), layout="constrained")
    curves, bars = figure.subplots(1, 2)
    curves.plot([0, 1], [0, 1], ":", color="black", linewidth=0.8)
    names, places = list(result.perspectives), np.arange(len(shown))
    sides = (
        (before, result.decision_share_uncalibrated, _BEFORE, "Before"),
        (after, result.decision_share, _AFTER, "After"),
    )
    for offset, (verdicts, shares, colour, label) in zip((-0.2, 0.2), sides, strict=True):
        posts, stated, observed = reliability(truth[truth >= 0], verdicts.probability[truth >= 0])
        curves.plot(stated, observed, color=colour, label=label)
        curves.scatter(stated, observed, 8 + 150 * posts / posts.sum(), colour)
        percentages = [100 * shares[names[index]] for index in shown]
        bars.barh(places + offset, percentages, 0.4, color=colour, label=label)
    curves.set(title="Reliability", xlabel="Stated probability", ylabel="Observed rate")
    bars.set(title="Share of max-confidence decisions", xlabel="Per cent")
    bars.set_yticks(places, [names[index] for index in shown])
    bars.invert_yaxis()
    curves.legend(frameon=False, title="Calibration")
    return _picture(figure)


def _disputed(
    names: Sequence[str], labels: Sequence[object], posts: pl.DataFrame, verdicts: Verdicts
) -> list[dict[str, object]]:
    rows = []
    for row in np.argsort(-verdicts.disagreement, kind="stable")[:_DISPUTED_POSTS].tolist():
        probabilities = verdicts.probabilities[row]
        label = 1 if len(labels) == 2 else int(np.ptp(probabilities, axis=0).argmax())
        column = probabilities[:, label]
        ends = [(names[index], float(column[index])) for index in (column.argmax(), column.argmin())]
        rows.append(posts.row(row, named=True) | {"label": labels[label], "ends": ends})
    return rows


def write_report(
    path: Path,
    result: Evaluation,
    manifest: Manifest,
    posts: pl.DataFrame,
    truth: Array,
    after: Verdicts,
    before: Verdicts,
) -> None:
    names = list(result.perspectives)
    most_deciding = np.argsort([-share for share in result.decision_share.values()], kind="stable")
    shown = np.sort(most_deciding[:_MOST_PERSPECTIVES])
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph")  # a name that the font lacks is still in the tables
        heat_maps = _heat_maps(names, shown, before, after)
        pictures = heat_maps, _curves_and_shares(result, shown, truth, before, after)
    template = jinja2.Template(_TEMPLATE.read_text("utf-8"), autoescape=True)
    disputed = _disputed(names, manifest.labels, posts, after) if len(names) > 1 else []
    words = {"notes": evaluation_notes(result), "tables": evaluation_tables(result), "disputed": disputed}
    page = template.render(words, result=result, manifest=manifest, pictures=pictures, shown=len(shown))
    with whole_file(path) as temporary:
        temporary.write_text(page, encoding="utf-8")
