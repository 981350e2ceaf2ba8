"""One fit of a comparison: timed by stage, and kept on disk under a digest of all that shaped it."""

import time
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from safetensors.numpy import load_file, save_file

from manyviews_score.arrays import Array, array_digest
from manyviews_score.folders import digest, remove, whole_file
from manyviews_score.format.passages import Sequences
from manyviews_score.format.records import FORMAT_VERSION
from manyviews_score.format.tokens import PostTokenizer
from manyviews_train.config import NetworkConfig
from manyviews_train.data.dataset import Dataset
from manyviews_train.encoding.encoders import embed
from manyviews_train.encoding.features import Embedder, Prepared
from manyviews_train.encoding.setting import Setting, Tap
from manyviews_train.fit.decisions import HeldOut
from manyviews_train.fit.estimators import estimator_class
from manyviews_train.fit.held_out import validate

_STAGES = ("tokenising", "embedding", "training", "predicting")
_TIMED_POSTS = 256


class TimedFit(NamedTuple):
    held_out: HeldOut
    test_scores: Array
    seconds: dict[str, float]


class TimedEmbedder(Embedder):
    """Embedding is shared between fits, so its time is kept apart from theirs."""

    seconds = 0.0

    def prepare(self, posts: pl.DataFrame, tokenizer: PostTokenizer, taps: Sequence[Tap]) -> Prepared:
        prepared, seconds = _timed(super().prepare, posts, tokenizer, taps)
        self.seconds += seconds
        return prepared


def _timed[T](work: Callable[..., T], *arguments: Any) -> tuple[T, float]:
    started = time.perf_counter()
    return work(*arguments), time.perf_counter() - started


class TimedFits:
    def __init__(self, embedder: TimedEmbedder, test: pl.DataFrame, folder: Path) -> None:
        self._embedder, self._test, self._folder = embedder, test, folder
        self._seconds_per_token: dict[int, float] = {}  # by depth

    def get(self, dataset: Dataset, config: NetworkConfig) -> TimedFit:
        question = dataset.question
        votes = [question.judgements.hash_rows().to_numpy(), question.memberships, question.personal]
        reading = [dataset.cleaning, question.by_majority, question.ordinal]
        content = [dataset.posts.rows(), self._test.rows(), *reading, *map(array_digest, votes)]
        method = config.model_dump(include=NetworkConfig.model_fields.keys() - {"device"})
        made_with = [self._embedder.encoder.identity, metadata.version("manyviews"), FORMAT_VERSION]
        work = self._folder / digest([content, method, made_with])
        path = work.with_suffix(".safetensors")
        if not path.exists():
            with whole_file(path) as temporary:
                results = self._run(dataset, config, work)
                save_file({name: np.ascontiguousarray(array) for name, array in results.items()}, temporary)
            remove(work)
        saved = load_file(path)
        test_scores, seconds = saved.pop("test"), dict(zip(_STAGES, saved.pop("seconds"), strict=True))
        return TimedFit(HeldOut(**saved, ordinal=question.ordinal), test_scores, seconds)

    def _run(self, dataset: Dataset, config: NetworkConfig, work: Path) -> dict[str, Array]:
        embedder, posts = self._embedder, pl.concat([dataset.posts, self._test])
        embedder.seconds = 0
        estimator = estimator_class(config)(config, embedder, work)
        (network, held_out, _), fitting = _timed(
            lambda: validate(estimator.fit(dataset, estimator.split(dataset))[0])
        )
        training = fitting - embedder.seconds
        encoded, tokenising = _timed(network.setting.tokenizer.encode, posts["text"], posts["context"])
        if estimator.trains_encoder:  # no other fit shares that encoder, so its pass counts as predicting
            embedding = 0.0
            features, encoder_pass = _timed(network.features, self._test, config.device)
        else:
            embedding = self._embedding_seconds(network.setting, encoded.passages)
            features, encoder_pass = embedder.features(self._test, *network.setting), 0.0
        scores, heads_pass = _timed(network.scores, features)
        seconds = np.array([tokenising, embedding, training, encoder_pass + heads_pass])
        held = {name: array for name, array in vars(held_out).items() if name != "ordinal"}
        return held | {"test": scores, "seconds": seconds}

    def _embedding_seconds(self, setting: Setting, sequences: Sequences) -> float:
        """From the rate on a sample, since the posts themselves are usually in the cache."""
        if setting.layers not in self._seconds_per_token:
            sample = sequences.take(np.arange(0, len(sequences), 1 + len(sequences) // _TIMED_POSTS))
            module, spec = self._embedder.encoder.load(setting.layers), setting.tokenizer.preprocessing
            _, seconds = _timed(embed, module, sample, setting.taps, spec, self._embedder.device)
            self._seconds_per_token[setting.layers] = seconds / len(sample.ids)
        return self._seconds_per_token[setting.layers] * len(sequences.ids)
