"""The report's charts, as PNG data URLs, each narrow enough to read on a phone."""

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

_WIDTH = 4.8  # inches
_MOST_POSTS = 600  # in a heat map


def _data_url(figure: Any) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=170, metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()


def group_rates(study: TraitStudy) -> str:
    with chart(_WIDTH, panel_height(study)) as figure:
        draw_rates(figure.subplots(), study)
        figure.legend(loc="outside lower center", ncols=2)
        return _data_url(figure)


def reliability_curve(truth: Array, probability: Array, weights: Array) -> str:
    _, posts, stated, observed = reliability(truth, probability, weights)
    # Jeffreys' interval, on each bin's effective number of posts.
    low, high = stats.beta.interval(0.95, posts * observed + 0.5, posts * (1 - observed) + 0.5)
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
        return _data_url(figure)


def heat_map(names: Sequence[str], shown: Array, verdicts: Verdicts, post_order: Array, title: str) -> str:
    """Confidence, with a row for each perspective in `shown` and a column for each of a sample of posts."""
    step = 1 + len(post_order) // _MOST_POSTS
    confidence = verdicts.confidence[np.ix_(post_order[::step], shown)]  # (posts, perspectives)
    with chart(_WIDTH, 1.7 + ROW_HEIGHT * len(shown)) as figure:
        axes = figure.subplots()
        image = axes.imshow(confidence.T, aspect="auto", vmin=0, vmax=1, interpolation="nearest")
        axes.set(title=title, xlabel="Posts, by probability", xticks=[])
        name_rows(axes, [names[index] for index in shown])
        figure.colorbar(image, location="bottom", label="Confidence")
        return _data_url(figure)


def decision_bars(result: Evaluation, names: Sequence[str]) -> str:
    rows = np.arange(len(names))
    before = [100 * result.decision_share_uncalibrated[name] for name in names]
    after = [100 * result.decision_share[name] for name in names]
    with chart(_WIDTH, 1.3 + 1.3 * ROW_HEIGHT * len(names)) as figure:
        axes = figure.subplots()
        axes.barh(rows - 0.2, before, height=0.4, color=MUTED, label="Before calibration")
        axes.barh(rows + 0.2, after, height=0.4, color=MAIN, label="After")
        name_rows(axes, names)
        axes.set(xlabel="Per cent of posts that it decides")
        figure.legend(loc="outside lower center", ncols=2)
        return _data_url(figure)
