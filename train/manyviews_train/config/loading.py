"""From a preset, a TOML file and explicit options, in rising priority, to a Config."""

import tomllib
from pathlib import Path
from typing import Any

import polars as pl
from pydantic import ValidationError

from manyviews_score.errors import ManyviewsError, naming_question
from manyviews_score.format.records import describe_invalid
from manyviews_score.io.nested import as_frame
from manyviews_score.io.sources import Locations, as_list
from manyviews_score.names import name_key
from manyviews_score.options import LABEL_COLUMN, is_location
from manyviews_train.config.presets import MODEL_DEFAULTS, PRESETS
from manyviews_train.config.training import Config

_PATH_KEYS = ("data", "traits", "cache", "teacher", "unlabelled")
_LIST_KEYS = ("by", "questions", "label_columns", "count_columns")


def split_data(data: Any) -> tuple[Locations | None, pl.DataFrame | None]:
    """Locations, or a frame and what to call it."""
    if data is None or is_location(data):
        return data, None
    return "a data frame", as_frame(data)


def _from_folder(folder: Path, key: str, value: Any) -> Any:
    """A config file's path, as seen from its folder. An encoder's name may be a hub's instead."""
    if isinstance(value, list):
        return [_from_folder(folder, key, each) for each in value]
    if not isinstance(value, str) or "://" in value:
        return value
    beside = folder / Path(value).expanduser()
    return str(beside) if key in _PATH_KEYS or beside.is_dir() else value


def given_settings(file: str | Path | None, options: dict[str, Any]) -> dict[str, Any]:
    """The file's settings under the options that are set. Its relative paths start at its own folder."""
    settings: dict[str, Any] = {}
    if file is not None:
        try:
            settings = tomllib.loads(Path(file).read_text("utf-8-sig"))
        except (OSError, ValueError) as error:
            raise ManyviewsError(f"Cannot read the config {file}: {error}") from error
        for key in settings.keys() & {*_PATH_KEYS, "encoder", "teacher_encoder"}:
            settings[key] = _from_folder(Path(file).parent, key, settings[key])
    settings |= {key: str(v) if isinstance(v, Path) else v for key, v in options.items() if v is not None}
    if is_location(settings.get("data")):
        locations = list(dict.fromkeys(map(str, as_list(settings["data"]))))
        settings["data"] = locations[0] if len(locations) == 1 else locations
    if isinstance(named := settings.get("label_column"), list | tuple):
        distinct = list({name_key(str(name)): name for name in named}.values())
        settings["label_column"] = distinct[0] if len(distinct) == 1 else distinct or LABEL_COLUMN
    lists = (key for key in _LIST_KEYS if isinstance(settings.get(key), str))
    return settings | {key: [settings[key]] for key in lists}


def _check_target(config: Config) -> None:
    if config.target_precision and config.target_recall:
        raise ManyviewsError("Set a target precision or a target recall, not both.")
    if config.has_target and config.aggregation != "sum-confidence":
        raise ManyviewsError(
            f"A target precision or recall needs sum-confidence: {config.aggregation} has no threshold."
        )


def make_config(settings: dict[str, Any]) -> Config:
    if unknown := sorted(settings.keys() - Config.model_fields.keys()):
        raise ManyviewsError(
            f"Unknown setting {unknown[0]!r}. The settings are {', '.join(Config.model_fields)}."
        )
    if settings.get("data", []) == []:
        raise ManyviewsError("Name the annotations with --data, or with `data` in a --config file.")
    defaults = dict(PRESETS.get(str(settings.get("preset")), {}))
    is_taught_fast = settings.get("preset") == "fast" and settings.get("unlabelled")
    if is_taught_fast and settings.get("validation") != "folds":
        defaults["model"] = "tuned"
    defaults |= MODEL_DEFAULTS.get(str((defaults | settings).get("model")), {})
    try:
        config = Config.model_validate(defaults | settings)
    except ValidationError as error:
        raise ManyviewsError(f"Bad setting. {describe_invalid(error)}") from error
    _check_target(config)
    for name in config.per_question:
        with naming_question(name):
            _check_target(config.for_question(name))
    if config.teacher and not config.unlabelled:
        raise ManyviewsError("A teacher needs posts to label: name them with --unlabelled.")
    return config
