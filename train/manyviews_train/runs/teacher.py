"""The teacher that a config asks for: a stored run, or heads that are fitted on a stronger encoder."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from manyviews_score.arrays import Array
from manyviews_score.errors import ManyviewsError, log, naming_question
from manyviews_score.format.naming import numbered
from manyviews_score.names import name_key
from manyviews_train.config import Config
from manyviews_train.config.presets import TEACHER
from manyviews_train.data.dataset import Dataset
from manyviews_train.data.languages import usual_encoder
from manyviews_train.data.question import Question
from manyviews_train.data.splits import Fold, Split, has_duplicate_in
from manyviews_train.encoding.encoders import Encoder
from manyviews_train.encoding.features import Embedder
from manyviews_train.fit.estimators import estimator_class
from manyviews_train.fit.estimators.distillation import FittedTeacher, Teacher
from manyviews_train.fit.heads import LEARNERS
from manyviews_train.fit.heads.base import Examples, Head
from manyviews_train.runs.run import Run
from manyviews_train.runs.run_record import RunRecord


def _matching_question(record: RunRecord, question: Question, is_sole: bool) -> int:
    """The number of the teacher's question of that name. Where each has just one, names may differ."""
    number = 0
    if record.has_several_questions or not is_sole:
        keys = [name_key(each.name) for each in record.questions]
        if name_key(question.name) not in keys:
            raise ManyviewsError(f"The teacher was not trained on the question {question.name!r}.")
        number = keys.index(name_key(question.name))
    taught = record.questions[number]
    names = [[each.name for each in side] for side in (taught.perspectives, question.perspectives)]
    if names[0] != names[1] or taught.labels != question.labels:
        with naming_question(question.name, not is_sole):
            raise ManyviewsError(
                "The teacher has other labels or perspectives. Train both with the same --by."
            )
    return number


class RunTeacher:
    """A stored run. Its heads can be refitted without some posts, but an encoder that it trained cannot."""

    def __init__(self, run: Run, dataset: Dataset, device: str, cache: str) -> None:
        is_sole = not dataset.has_several_questions
        self._numbers = [_matching_question(run.record, each, is_sole) for each in dataset.questions]
        self.name = run.record.provenance.encoder
        self._record, self._models, self._posts = run.record, run.models(), run.posts()
        self._config = Config.model_validate(run.record.config)
        self._network = self._models[0].network
        self._embedders = {Embedder(each, device, cache): setting for each, setting in self._network.stages}

    def _features(self, posts: pl.DataFrame) -> Array:
        return np.hstack([each.features(posts, *setting) for each, setting in self._embedders.items()])

    def fair_split(self, dataset: Dataset, split: Split) -> Split:
        if not estimator_class(self._config).trains_encoder:
            return split
        seen = has_duplicate_in(dataset.posts["text"], self._posts.filter("fitted")["text"])
        return split.holdout_outside(seen) if seen.any() else split

    def _refitted_heads(self, posts: pl.DataFrame) -> Iterator[Head]:
        features, columns = self._features(posts), numbered("targets", len(self._models))
        emphasis = self._network.emphasis
        for number in self._numbers:
            question = self._record.questions[number]
            ratings = question.ratings if question.decision.ordinal else None
            learner = LEARNERS[self._config.model](self._config, emphasis, ratings)
            yield learner.fit(Examples(features, posts[columns[number]].to_numpy()), question.choices)

    def label(self, posts: pl.DataFrame, dataset: Dataset, split: Split, fold: Fold) -> list[Array]:
        log.info("Asking the teacher about %s unlabelled posts", f"{len(posts):,}")
        models, fitted = [self._models[number] for number in self._numbers], self._posts["fitted"].to_numpy()
        hidden = has_duplicate_in(self._posts["text"], dataset.posts["text"].filter(fold.hidden))
        heads: Iterable[Head] = [model.network.head for model in models]
        if (hidden & fitted).any():
            heads = self._refitted_heads(self._posts.filter(fitted & ~hidden))
        features, answers = self._features(posts), []
        for model, head in zip(models, heads, strict=True):
            effects = model.network.deviations
            if effects and hidden.any():
                # Slopes and directions could recall a hidden post. Leans and the common scale cannot.
                effects = replace(effects, weights=np.zeros_like(effects.weights))
            network = replace(model.network, head=head, deviations=effects)
            answers.append(model.calibrators.apply(network.scores(features)))
        return answers


def make_teacher(config: Config, dataset: Dataset, languages: dict[str, float], work: Path) -> Teacher:
    cache = config.cache or str(work / "features")
    if config.teacher:
        return RunTeacher(Run.open(config.teacher), dataset, config.device, cache)
    # A student with a model per perspective needs a teacher with an output for each.
    share_strength = not estimator_class(config).separates_perspectives
    recipe = config.model_copy(update=TEACHER | {"share_strength": share_strength})
    encoder = Encoder(config.teacher_encoder or usual_encoder("teacher", languages))
    return FittedTeacher(estimator_class(recipe)(recipe, Embedder(encoder, config.device, cache), work))
