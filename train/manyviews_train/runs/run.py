"""Saving and loading a run's model."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from safetensors.numpy import load_file, save_file

from manyviews_score.errors import ManyviewsError
from manyviews_score.folders import checksums, files_in, verify_files
from manyviews_score.format.manifest import TOKENIZER_FILE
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

_HEAD_FILE, _CALIBRATORS_FILE = "head.safetensors", "calibrators.safetensors"
_STRANGENESS_FILE, _DEVIATIONS_FILE = "strangeness.safetensors", "deviations.safetensors"


class Run(RunFolder):
    """A trained model: its `folder`, and the `record` that describes it."""

    def model(self) -> Model:
        record, folder = self.record, self.folder
        configs = [f"{name}/config.json" for name in record.encoders]
        # transformers reads whatever is in an encoder's folder, so all of it must be accounted for.
        present = [name for name in files_in(folder) if name.startswith(tuple(record.encoders))]
        needed = {TOKENIZER_FILE, _HEAD_FILE, _CALIBRATORS_FILE, *configs, *record.files}
        needed |= set() if record.strangeness_limit is None else {_STRANGENESS_FILE}
        verify_files(folder, record.files, sorted(needed | {n for n in present if "/." not in n}))
        if record.head not in HEAD_TYPES:
            raise ManyviewsError(f"{folder} has {record.head} heads, which this manyviews lacks. Upgrade it.")
        tokenizer = PostTokenizer((folder / TOKENIZER_FILE).read_text("utf-8"), record.preprocessing)
        encoders = [SavedEncoder(folder / name) for name in record.encoders]
        head = HEAD_TYPES[record.head](**load_file(folder / _HEAD_FILE))
        deviates = _DEVIATIONS_FILE in record.files
        deviations = Deviations(**load_file(folder / _DEVIATIONS_FILE)) if deviates else None
        network = Network(encoders, Setting(tokenizer, tuple(record.taps)), head, deviations)
        familiarity = None
        if record.strangeness_limit is not None:
            familiarity = _load_familiarity(folder / _STRANGENESS_FILE, record.strangeness_limit)
        calibrators = Calibrators(**load_file(folder / _CALIBRATORS_FILE))
        return Model(
            network, calibrators, record.decision, familiarity, record.combination, record.usual_label
        )


def _load_familiarity(path: Path, limit: float) -> Familiarity:
    tables = load_file(path)
    strangeness = tables.pop("strangeness")  # format 2 has no other table
    return Familiarity(
        strangeness, TokenTraits(**tables) if tables else TokenTraits.none(len(strangeness)), limit
    )


def _save_arrays(holder: Any, path: Path) -> None:
    save_file({name: np.ascontiguousarray(array) for name, array in vars(holder).items()}, path)


def save_run(folder: Path, model: Model, posts: pl.DataFrame, **described: Any) -> RunRecord:
    network = model.network
    names = [f"encoders/{number}" for number in range(len(network.encoders))]
    for name, encoder in zip(names, network.encoders, strict=True):
        encoder.load(network.setting.layers).save_pretrained(folder / name)
    (folder / TOKENIZER_FILE).write_text(network.setting.tokenizer.definition, encoding="utf-8")
    _save_arrays(network.head, folder / _HEAD_FILE)
    _save_arrays(model.calibrators, folder / _CALIBRATORS_FILE)
    if network.deviations:
        _save_arrays(network.deviations, folder / _DEVIATIONS_FILE)
    if model.familiarity:
        tables = {"strangeness": model.familiarity.strangeness} | vars(model.familiarity.traits)
        save_file(tables, folder / _STRANGENESS_FILE)
    posts.write_parquet(folder / POSTS_FILE)
    record = RunRecord(
        format_version=FORMAT_VERSION,
        id="",
        encoders=names,
        taps=list(network.setting.taps),
        head=network.head.kind,
        decision=model.decision,
        combination=model.combination,
        usual_label=model.usual_label,
        strangeness_limit=model.familiarity.limit if model.familiarity else None,
        preprocessing=network.setting.tokenizer.preprocessing,
        files=checksums(folder),
        **described,
    )
    record = record.model_copy(update={"id": content_digest(record)})
    write_record(record, folder / RUN_FILE)
    return record
