"""The teacher that a config asks for: a stored run, or heads that are fitted on a stronger encoder."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from manyviews_score.arrays import Array
from manyviews_score.errors import ManyviewsError, log
from manyviews_train.config import Config
from manyviews_train.config.presets import TEACHER
from manyviews_train.data.dataset import Dataset
from manyviews_train.data.languages import usual_encoder
from manyviews_train.data.splits import Fold, Split, has_duplicate_in
from manyviews_train.encoding.encoders import Encoder
from manyviews_train.encoding.features import Embedder
from manyviews_train.fit.estimators import estimator_class
from manyviews_train.fit.estimators.distillation import FittedTeacher, Teacher
from manyviews_train.fit.heads import LEARNERS
from manyviews_train.fit.heads.base import Examples, Head
from manyviews_train.runs.run import Run


class RunTeacher:
    """A stored run. Its head can be refitted without some posts, but an encoder that it trained cannot."""

    def __init__(self, run: Run, dataset: Dataset, device: str, cache: str) -> None:
        names = [[each.name for each in side.perspectives] for side in (run.record, dataset)]
        if names[0] != names[1] or run.record.labels != dataset.question.labels:
            raise ManyviewsError(
                "The teacher has other labels or perspectives. Train both with the same --by."
            )
        self.name = run.record.provenance.encoder
        self._record, self._model, self._posts = run.record, run.model(), run.posts()
        self._config = Config.model_validate(run.record.config)
        self._embedders = [Embedder(encoder, device, cache) for encoder in self._model.network.encoders]

    def _features(self, posts: pl.DataFrame) -> Array:
        return np.hstack([each.features(posts, *self._model.network.setting) for each in self._embedders])

    def fair_split(self, dataset: Dataset, split: Split) -> Split:
        if not estimator_class(self._config).trains_encoder:
            return split
        seen = has_duplicate_in(dataset.posts["text"], self._posts.filter("fitted")["text"])
        return split.holdout_outside(seen) if seen.any() else split

    def _refitted_head(self, posts: pl.DataFrame) -> Head:
        features = self._features(posts)
        emphasis = self._model.network.setting.emphasis(features.shape[1])
        ratings = self._record.ratings if self._record.decision.ordinal else None
        learner = LEARNERS[self._config.model](self._config, emphasis, ratings)
        return learner.fit(Examples(features, posts["targets"].to_numpy()), self._record.choices)

    def label(self, posts: pl.DataFrame, dataset: Dataset, split: Split, fold: Fold) -> Array:
        log.info("Asking the teacher about %s unlabelled posts", f"{len(posts):,}")
        network, fitted = self._model.network, self._posts["fitted"].to_numpy()
        hidden = has_duplicate_in(self._posts["text"], dataset.posts["text"].filter(fold.hidden))
        if hidden.any() and (effects := network.deviations):
            # Slopes and directions could recall a hidden post. Leans and the common scale cannot.
            network = replace(network, deviations=replace(effects, weights=np.zeros_like(effects.weights)))
        if (hidden & fitted).any():
            network = replace(network, head=self._refitted_head(self._posts.filter(fitted & ~hidden)))
        return self._model.calibrators.apply(network.scores(self._features(posts)))


def make_teacher(config: Config, dataset: Dataset, languages: dict[str, float], work: Path) -> Teacher:
    cache = config.cache or str(work / "features")
    if config.teacher:
        return RunTeacher(Run.open(config.teacher), dataset, config.device, cache)
    # A student with a model per perspective needs a teacher with an output for each.
    share_strength = not estimator_class(config).separates_perspectives
    recipe = config.model_copy(update=TEACHER | {"share_strength": share_strength})
    encoder = Encoder(config.teacher_encoder or usual_encoder("teacher", languages))
    return FittedTeacher(estimator_class(recipe)(recipe, Embedder(encoder, config.device, cache), work))
