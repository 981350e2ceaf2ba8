"""Finding a labelled sample's posts among the scored ones."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import polars as pl

from manyviews_score.answers.labels.labelled import Labelled
from manyviews_score.answers.samples.checks import check_related_scores, check_same_texts
from manyviews_score.answers.samples.coverage import Coverage
from manyviews_score.answers.samples.keys import DRAW
from manyviews_score.answers.samples.lake import open_lake
from manyviews_score.answers.scored import Scored
from manyviews_score.answers.totals import Totals, add_up
from manyviews_score.io.columns import find_column


@dataclass(frozen=True)
class Labels:
    """A labelled sample, and where it lies among the scored posts."""

    table: Labelled
    coverage: Coverage
    judgements: pl.DataFrame  # with their votes and their posts' scores


def _check_same_posts(source: Scored, labels: Labels, read_texts: Callable[[str], pl.DataFrame]) -> None:
    """Check that the matched posts are those that were labelled, since another export may reuse their ids.

    A post with a sample key needs no check, unless its score has changed since it was drawn.
    """
    doubtful = labels.judgements.unique([*DRAW, "post"], maintain_order=True)
    if labels.table.has_keys:
        is_rescored = labels.coverage.rescored[doubtful["stratum"].to_numpy()]
        doubtful = doubtful.filter(is_rescored).drop_nulls("frame")
    texts, text_column = labels.table.texts(), find_column(source.columns, "text")
    if doubtful.is_empty():
        return
    if texts is not None and text_column:
        doubtful = doubtful.join(read_texts(text_column), on="row")
        for draw in doubtful.partition_by(DRAW):
            check_same_texts(texts.gather(draw["table_row"]), draw["text"])
    elif labels.table.has_keys:
        for draw in doubtful.partition_by(DRAW):
            check_related_scores(draw["probability"], draw["last_probability"])


def _joined(table: Labelled, coverage: Coverage, totals: Totals) -> Labels:
    model_labels, _ = totals.labels()
    judgements = coverage.join_scores(table.with_votes(totals.positive, model_labels), totals.matches)
    read = totals.sums.filter("is_read")
    stratum_posts = np.bincount(read["stratum"], read["posts"], len(coverage.strata))
    coverage.mark_changes(judgements, stratum_posts)
    return Labels(table, coverage, judgements)


def find_labels(questions: Mapping[Totals, Labelled], id_column: str) -> dict[Totals, Labels]:
    """For all questions at once. Fills the totals too, since their pass finds the labelled posts' scores."""
    source, coverages, found = next(iter(questions)).scored, {}, {}
    posts = pl.concat(table.rows["post"] for table in questions.values())
    with open_lake(source, id_column, posts) as lake:
        for totals, table in questions.items():
            with totals.scored.naming_errors():
                coverages[totals] = coverage = Coverage(table.rows, table.written_weights, lake)
            totals.split_by(coverage.strata, coverage.wanted_rows)
    add_up(list(questions))
    read_texts = cache(partial(source.texts_at, lake.found["row"].to_numpy()))
    for totals, table in questions.items():
        with totals.scored.naming_errors():
            found[totals] = _joined(table, coverages[totals], totals)
            _check_same_posts(source, found[totals], read_texts)
    return found
