"""The report's charts, each narrow enough to read on a phone."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import stats

from manyviews_score.arrays import Array
from manyviews_score.charts import MAIN, MUTED, ROW_HEIGHT, chart, name_rows
from manyviews_score.format.aggregation import Verdicts
from manyviews_train.assess.results import Evaluation
from manyviews_train.fit.metrics import reliability
from manyviews_train.people.output.plot import draw_rates, panel_height
from manyviews_train.people.results import TraitStudy

_WIDTH = 4.8
_MOST_POSTS = 600


def _picture(figure: Any) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=170, metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()


def group_rates(study: TraitStudy) -> str:
    with chart(_WIDTH, panel_height(study)) as figure:
        draw_rates(figure.subplots(), study)
        figure.legend(loc="outside lower center", ncols=2)
        return _picture(figure)


def reliability_curve(truth: Array, probability: Array, weights: Array) -> str:
    _, posts, stated, observed = reliability(truth, probability, weights)
    # Jeffreys' interval, on each bin's effective number of posts.
    low, high = stats.beta.ppf([[0.025], [0.975]], posts * observed + 0.5, posts * (1 - observed) + 0.5)
    with chart(_WIDTH, 4.2) as figure:
        axes = figure.subplots()
        axes.plot([0, 1], [0, 1], ":", color="black", linewidth=0.8, label="Perfect")
        axes.plot(stated, observed, "o-", color=MAIN, label="This model")
        axes.fill_between(
            stated,
            np.minimum(low, observed),
            np.maximum(high, observed),
            color=MAIN,
            alpha=0.15,
            linewidth=0,
            label="95% band",
        )
        axes.set(xlabel="Probability that the model gave", ylabel="Share of those posts with the label")
        figure.legend(loc="outside lower center", ncols=3)
        return _picture(figure)


def heat_map(names: Sequence[str], shown: Array, verdicts: Verdicts, order: Array, title: str) -> str:
    with chart(_WIDTH, 1.7 + ROW_HEIGHT * len(shown)) as figure:
        axes, cells = (
            figure.subplots(),
            verdicts.confidence[np.ix_(order[:: 1 + len(order) // _MOST_POSTS], shown)].T,
        )
        image = axes.imshow(cells, aspect="auto", vmin=0, vmax=1, interpolation="nearest")
        axes.set(title=title, xlabel="Posts, by probability", xticks=[])
        name_rows(axes, [names[index] for index in shown])
        figure.colorbar(image, location="bottom", label="Confidence")
        return _picture(figure)


def decision_bars(result: Evaluation, names: Sequence[str]) -> str:
    sides = (
        (result.decision_share_uncalibrated, MUTED, "Before calibration"),
        (result.decision_share, MAIN, "After"),
    )
    with chart(_WIDTH, 1.3 + 1.3 * ROW_HEIGHT * len(names)) as figure:
        axes = figure.subplots()
        for offset, (shares, colour, label) in zip((-0.2, 0.2), sides, strict=True):
            axes.barh(
                np.arange(len(names)) + offset,
                [100 * shares[name] for name in names],
                0.4,
                color=colour,
                label=label,
            )
        name_rows(axes, names)
        axes.set(xlabel="Per cent of posts that it decides")
        figure.legend(loc="outside lower center", ncols=2)
        return _picture(figure)
