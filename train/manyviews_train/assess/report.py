"""The evaluation as one HTML page that needs no other file and runs no script."""

from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from manyviews_score.arrays import Array
from manyviews_score.errors import ManyviewsError
from manyviews_score.folders import whole_file
from manyviews_score.format.text_tables import describe_network
from manyviews_train.assess import charts, presentation
from manyviews_train.assess.measures import Measured
from manyviews_train.assess.results import Evaluation
from manyviews_train.data.annotations import Annotations
from manyviews_train.data.votes import NO_LABEL
from manyviews_train.people.results import TraitStudy
from manyviews_train.people.study import study_groups
from manyviews_train.runs.run_record import RunFolder

_TEMPLATE = Path(__file__).with_name("report.html.jinja")
_TITLE = b"<title>manyviews evaluation</title>"
_MOST_PERSPECTIVES, _SHOWN_POSTS = 40, 8
_SMALLEST_GAP = 0.05


def check_report_path(path: Path, overwrite: bool) -> None:
    if path.suffix.lower() not in (".html", ".htm"):
        raise ManyviewsError("The report is a web page: end its name in .html.")
    if path.exists() and not overwrite and _TITLE not in path.read_bytes()[:1000]:
        raise ManyviewsError(f"{path} exists and is not a manyviews report. Pass --overwrite to replace it.")


def _studies(
    new: Measured, annotations: Annotations, run: RunFolder | None
) -> tuple[dict[str, TraitStudy], str]:
    """From whichever annotations say more, and what to call those."""
    here = study_groups(annotations, new.scorer.decision.ordinal).traits
    options = (here, "these annotations"), (run.record.groups if run else {}, "the training annotations")
    return max(
        options,
        key=lambda pair: sum(own.judgements for study in pair[0].values() for own in study.groups.values()),
    )


def _disputed(new: Measured, annotations: Annotations, differing: list[str]) -> list[dict[str, Any]]:
    """Only between groups of a trait that passed the test, since elsewhere the widest gaps are noise."""
    manifest, said, rows = new.scorer.manifest, new.said, list[dict[str, Any]]()
    chosen = [manifest.perspectives[index] for index in new.scorer.chosen]
    for trait in differing:
        if len(places := [place for place, each in enumerate(chosen) if each.trait == trait]) < 2:
            continue
        probabilities = said.calibrated.probabilities[:, places]
        gaps = np.ptp(probabilities, axis=1)
        for row in np.argsort(-gaps.max(axis=1), kind="stable")[:_SHOWN_POSTS].tolist():
            label = 1 if len(manifest.labels) == 2 else int(gaps[row].argmax())
            column = probabilities[row, :, label]
            ends = [(chosen[places[at]].name, float(column[at])) for at in (column.argmax(), column.argmin())]
            post = annotations.posts.row(int(said.sample[row]), named=True)
            rows.append(post | {"label": manifest.labels[label], "ends": ends, "gap": gaps[row, label]})
    return sorted((row for row in rows if row["gap"] >= _SMALLEST_GAP), key=lambda row: -row["gap"])[
        :_SHOWN_POSTS
    ]


def _mistakes(new: Measured, annotations: Annotations, truth: Array) -> list[dict[str, Any]]:
    wrong, labels = np.flatnonzero((truth != NO_LABEL) & (truth != new.predicted)), new.scorer.manifest.labels
    chances = new.said.probability[wrong, truth[wrong]]
    return [
        annotations.posts.row(int(wrong[at]), named=True)
        | {"label": labels[truth[wrong[at]]], "chance": chances[at]}
        for at in np.argsort(chances, kind="stable")[:_SHOWN_POSTS]
    ]


def _equity_charts(result: Evaluation, new: Measured) -> list[str]:
    names, said = list(result.perspectives), new.said
    shown = np.sort(
        np.argsort([-share for share in result.decision_share.values()], kind="stable")[:_MOST_PERSPECTIVES]
    )
    order, sides = (
        np.argsort(said.calibrated.probability[:, -1]),
        {"Before": said.uncalibrated, "After": said.calibrated},
    )
    maps = [charts.heat_map(names, shown, own, order, f"{when} calibration") for when, own in sides.items()]
    return [*maps, charts.decision_bars(result, [names[index] for index in shown])]


def write_report(
    path: Path,
    result: Evaluation,
    new: Measured,
    annotations: Annotations,
    truth: Array,
    run: RunFolder | None,
) -> None:
    (studies, studied), known, manifest = (
        _studies(new, annotations, run),
        truth != NO_LABEL,
        new.scorer.manifest,
    )
    page = jinja2.Template(_TEMPLATE.read_text("utf-8"), autoescape=True).render(
        result=result,
        manifest=manifest,
        network=describe_network(manifest.provenance),
        words=presentation,
        studies=studies,
        studied=studied,
        group_charts={trait: charts.group_rates(study) for trait, study in studies.items()},
        reliability=charts.reliability_curve(
            truth[known], new.said.probability[known], annotations.post_weights()[known]
        ),
        disputed=_disputed(new, annotations, [trait for trait, study in studies.items() if study.differs]),
        mistakes=_mistakes(new, annotations, truth),
        equity=_equity_charts(result, new),
        most_perspectives=_MOST_PERSPECTIVES,
    )
    with whole_file(path) as temporary:
        temporary.write_text(page, encoding="utf-8")
