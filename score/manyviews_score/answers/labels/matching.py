"""Finding a labelled sample's posts among the scored ones."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from manyviews_score.answers.labels.labelled import Labelled
from manyviews_score.answers.samples.checks import check_related_scores, check_same_texts
from manyviews_score.answers.samples.coverage import Coverage
from manyviews_score.answers.samples.keys import DRAW
from manyviews_score.answers.samples.lake import open_lake
from manyviews_score.answers.scored import Positive, Scored
from manyviews_score.answers.totals import Totals
from manyviews_score.io.columns import find_column


@dataclass(frozen=True)
class Labels:
    """A labelled sample, and where it lies among the scored posts."""

    table: Labelled
    coverage: Coverage
    judgements: pl.DataFrame  # with their votes and their posts' scores


def _check_same_posts(source: Scored, labels: Labels) -> None:
    """An id alone is no proof. A key is, unless the post's score is not the one that it was drawn with."""
    doubtful = labels.judgements.unique([*DRAW, "post"], maintain_order=True)
    if labels.table.has_keys:
        doubtful = doubtful.filter(labels.coverage.rescored[doubtful["stratum"].to_numpy()]).drop_nulls(
            "frame"
        )
    texts, text_column = labels.table.texts(), find_column(source.columns, "text")
    if doubtful.is_empty():
        return
    if texts is not None and text_column:
        doubtful = doubtful.join(source.texts_at(doubtful["row"].unique().to_numpy(), text_column), on="row")
        for draw in doubtful.partition_by(DRAW):
            check_same_texts(texts.gather(draw["table_row"]), draw["text"])
    elif labels.table.has_keys:
        for draw in doubtful.partition_by(DRAW):
            check_related_scores(draw["probability"], draw["last_probability"])


def find_labels(
    source: Scored, table: Labelled, totals: Totals, id_column: str, positive: Positive
) -> Labels:
    """Fills the totals too, since their pass finds the labelled posts' scores."""
    with open_lake(source, id_column, table.rows["post"]) as lake:
        coverage = Coverage(table.rows, table.written_weights, lake)
    totals.add_up(coverage.strata, coverage.wanted_rows)
    judgements = coverage.join_scores(table.with_votes(positive, totals.labels()[0]), totals.matches)
    read = totals.sums.filter("is_read")
    coverage.mark_changes(judgements, np.bincount(read["stratum"], read["posts"], len(coverage.strata)))
    labels = Labels(table, coverage, judgements)
    _check_same_posts(source, labels)
    return labels
