"""Learning from posts that a slower model labels."""

import numpy as np
import polars as pl
import pyarrow as pa

from manyviews_score.arrays import Array
from manyviews_score.errors import ManyviewsError, log
from manyviews_score.format.cleaning import clean
from manyviews_score.io.columns import as_text, find_column
from manyviews_score.io.readers.base import Needs
from manyviews_score.io.sources import find_source
from manyviews_score.io.tables import TableFile
from manyviews_train.config import Config
from manyviews_train.data.dataset import Dataset
from manyviews_train.data.splits import FOLDS, among, assign_folds
from manyviews_train.encoding.features import Embedder
from manyviews_train.fit.calibration import fit_platt
from manyviews_train.fit.heads.linear import Logistic
from manyviews_train.fit.learning import cross_validate
from manyviews_train.fit.lessons import Lessons, held_rows
from manyviews_train.fit.search import candidates

_WINDOW_ROWS = 65_536
_MOST_ECHOES = 3


def _posts_in(table: TableFile, window: pa.Table) -> pl.DataFrame:
    present = [name for name in table.needs.read if find_column(window.column_names, name)]
    text, *context = map(as_text, table.frame(window, [table.needs.key, *present], "Check --text-column."))
    nothing = pl.lit(None, pl.String)
    return pl.DataFrame({"text": text.str.strip_chars()}).select(
        id=nothing, text="text", context=next(iter(context), nothing)
    )


def sample_unlabelled(config: Config, labelled: pl.Series) -> pl.DataFrame:
    """The distinct posts with the lowest hashes: a fair sample of a dump of any size, in bounded memory."""
    assert config.unlabelled is not None
    kept, most = (
        pl.DataFrame(schema=dict.fromkeys(["id", "text", "context"], pl.String)),
        config.unlabelled_posts,
    )
    draw = pl.col("text").hash(config.seed)
    needs = Needs(
        config.text_column, [] if config.no_context else [config.context_column or "context"], keeps_all=False
    )
    for file in find_source(config.unlabelled).files:
        table = TableFile(file, config.form.for_second_table(), needs)
        for window in (window for window in table.windows(_WINDOW_ROWS) if len(window)):
            posts = _posts_in(table, window).drop_nulls("text")
            if len(kept) == most:
                posts = posts.filter(draw < kept.select(draw.max()).item())
            posts = posts.filter(clean(posts["text"], config.cleaning) != "", ~among(posts["text"], labelled))
            kept = (
                pl.concat([kept, posts])
                .unique("text", keep="first", maintain_order=True)
                .sort(draw)
                .head(most)
            )
    if kept.is_empty():
        raise ManyviewsError(f"{config.unlabelled} has no posts beyond the labelled ones.")
    return kept


def with_echoes(unlabelled: pl.DataFrame, labelled: pl.DataFrame) -> pl.DataFrame:
    """A small corpus's labels are noisy, so the teacher's smoother view of its posts counts for more."""
    return pl.concat([unlabelled, *[labelled] * min(_MOST_ECHOES, len(unlabelled) // len(labelled))])


class OwnTeacher:
    """Logistic heads on a strong frozen encoder, chosen, fitted and calibrated anew for each split."""

    def __init__(self, posts: pl.DataFrame, dataset: Dataset, config: Config, embedder: Embedder) -> None:
        self.name, self.posts = embedder.encoder.name, posts
        self._setting = candidates(dataset, config, embedder.encoder)[-1]
        self._config, self._folds = config, assign_folds(dataset, config.seed + 1)
        log.info("The teacher, %s, reads the posts", self.name)
        both = embedder.features(pl.concat([dataset.posts, posts]), *self._setting)
        self._labelled, self._unlabelled = np.split(both, [len(dataset.posts)])

    def masks(self, dataset: Dataset, proposed: list[Array]) -> list[Array]:
        return proposed

    def targets(self, lessons: Lessons, hidden: Array) -> Array:
        allowed = np.isin(np.arange(len(self._folds)), hidden, invert=True)
        masks = [(allowed & (self._folds == fold))[:, None] for fold in range(FOLDS)]
        own = Lessons(lessons.dataset, lessons.targets_within(allowed[:, None]), masks)
        emphasis = self._setting.emphasis(self._labelled.shape[1])
        learner = Logistic(self._config, emphasis, lessons.dataset.ratings)
        heads, _, scores = cross_validate(learner, self._labelled, own)
        truth = np.concatenate([own.targets[held_rows(mask)] for mask in masks])
        return fit_platt(np.concatenate(scores), truth).apply(heads[-1].scores(self._unlabelled))
