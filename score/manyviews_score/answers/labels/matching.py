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
        scored_texts = source.texts_at(doubtful["row"].unique().to_numpy(), text_column)
        doubtful = doubtful.join(scored_texts, on="row")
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
    model_labels, _ = totals.labels()
    judgements = coverage.join_scores(table.with_votes(positive, model_labels), totals.matches)
    read = totals.sums.filter("is_read")
    stratum_posts = np.bincount(read["stratum"], read["posts"], len(coverage.strata))
    coverage.mark_changes(judgements, stratum_posts)
    labels = Labels(table, coverage, judgements)
    _check_same_posts(source, labels)
    return labels
