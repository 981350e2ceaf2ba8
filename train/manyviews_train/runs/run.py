"""Saving and loading a run's model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from safetensors.numpy import load_file, save_file

from manyviews_score.errors import ManyviewsError
from manyviews_score.folders import checksums, files_in, verify_files
from manyviews_score.format.manifest import TOKENIZER_FILE
from manyviews_score.format.naming import numbered
from manyviews_score.format.records import FORMAT_VERSION, write_record
from manyviews_score.format.tokens import PostTokenizer
from manyviews_train.encoding.encoders import SavedEncoder
from manyviews_train.encoding.familiarity import Familiarity, TokenTraits
from manyviews_train.encoding.setting import Setting
from manyviews_train.fit.calibration import Calibrators
from manyviews_train.fit.groups.deviations import Deviations
from manyviews_train.fit.heads import HEAD_TYPES
from manyviews_train.fit.network import Network
from manyviews_train.runs.model import Model
from manyviews_train.runs.run_record import POSTS_FILE, RUN_FILE, RunFolder, RunRecord, content_digest

_STRANGENESS_FILE = "strangeness.safetensors"


class _Files(NamedTuple):
    """Those of one question."""

    head: str
    calibrators: str
    deviations: str


def _question_files(questions: int) -> list[_Files]:
    by_kind = (numbered(kind, questions) for kind in _Files._fields)
    return [_Files(*(f"{name}.safetensors" for name in names)) for names in zip(*by_kind, strict=True)]


class Run(RunFolder):
    """A trained model: its `folder`, and the `record` that describes it."""

    def _verify(self) -> None:
        record = self.record
        needed = {TOKENIZER_FILE, *(f"{name}/config.json" for name in record.encoders), *record.files}
        for files in _question_files(len(record.questions)):
            needed |= {files.head, files.calibrators}
        needed |= set() if record.strangeness_limit is None else {_STRANGENESS_FILE}
        # transformers reads whatever is in an encoder's folder, so all of it must be accounted for.
        present = [name for name in files_in(self.folder) if name.startswith(tuple(record.encoders))]
        verify_files(self.folder, record.files, sorted(needed | {n for n in present if "/." not in n}))

    def models(self) -> list[Model]:
        """One for each question."""
        self._verify()
        record, folder = self.record, self.folder
        tokenizer = PostTokenizer((folder / TOKENIZER_FILE).read_text("utf-8"), record.preprocessing)
        encoders = [SavedEncoder(folder / name) for name in record.encoders]
        setting, familiarity, models = Setting(tokenizer, tuple(record.taps)), None, []
        if record.strangeness_limit is not None:
            familiarity = _load_familiarity(folder / _STRANGENESS_FILE, record.strangeness_limit)
        for question, files in zip(record.questions, _question_files(len(record.questions)), strict=True):
            if question.head not in HEAD_TYPES:
                raise ManyviewsError(
                    f"{folder} has {question.head} heads, which this manyviews lacks. Upgrade it."
                )
            head = HEAD_TYPES[question.head](**load_file(folder / files.head))
            deviates = files.deviations in record.files
            deviations = Deviations(**load_file(folder / files.deviations)) if deviates else None
            network = Network(encoders, setting, head, deviations)
            calibrators = Calibrators(**load_file(folder / files.calibrators))
            models.append(
                Model(
                    network,
                    calibrators,
                    question.decision,
                    familiarity,
                    question.combination,
                    question.usual_label,
                )
            )
        return models


def _load_familiarity(path: Path, limit: float) -> Familiarity:
    tables = load_file(path)
    strangeness = tables.pop("strangeness")  # format 2 has no other table
    return Familiarity(
        strangeness, TokenTraits(**tables) if tables else TokenTraits.none(len(strangeness)), limit
    )


def _save_arrays(holder: Any, path: Path) -> None:
    save_file({name: np.ascontiguousarray(array) for name, array in vars(holder).items()}, path)


def save_run(folder: Path, models: Sequence[Model], posts: pl.DataFrame, **described: Any) -> RunRecord:
    network, familiarity = models[0].network, models[0].familiarity
    names = [f"encoders/{number}" for number in range(len(network.encoders))]
    for name, (encoder, setting) in zip(names, network.stages, strict=True):
        encoder.load(setting.layers).save_pretrained(folder / name)
    (folder / TOKENIZER_FILE).write_text(network.setting.tokenizer.definition, encoding="utf-8")
    for model, files in zip(models, _question_files(len(models)), strict=True):
        _save_arrays(model.network.head, folder / files.head)
        _save_arrays(model.calibrators, folder / files.calibrators)
        if model.network.deviations:
            _save_arrays(model.network.deviations, folder / files.deviations)
    if familiarity:
        tables = {"strangeness": familiarity.strangeness} | vars(familiarity.traits)
        save_file(tables, folder / _STRANGENESS_FILE)
    posts.write_parquet(folder / POSTS_FILE)
    record = RunRecord(
        format_version=FORMAT_VERSION,
        id="",
        encoders=names,
        taps=list(network.setting.taps),
        strangeness_limit=familiarity.limit if familiarity else None,
        preprocessing=network.setting.tokenizer.preprocessing,
        files=checksums(folder),
        **described,
    )
    record = record.model_copy(update={"id": content_digest(record)})
    write_record(record, folder / RUN_FILE)
    return record
