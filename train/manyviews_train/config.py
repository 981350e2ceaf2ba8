"""Training settings: a preset, then a TOML file, then explicit options."""

import tomllib
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, Literal

import polars as pl
from pydantic import Field, PositiveInt, ValidationError

from manyviews_score.errors import ManyviewsError
from manyviews_score.format.cleaning import CLEANING
from manyviews_score.format.manifest import CleaningStep, Label
from manyviews_score.format.records import Record, describe_invalid
from manyviews_score.io.nested import as_frame
from manyviews_score.io.sources import Locations, as_list
from manyviews_score.names import MISSING_WORDS
from manyviews_score.options import FileFormat, Rule, TableFormat, is_location
from manyviews_train.options import Calibration, ModelName, Preset, Scale, Span, TrainingDevice

Share = Annotated[float, Field(gt=0, lt=1)]
Depth = PositiveInt | Annotated[float, Field(gt=0, le=1)]

EXAMPLE_DATA = Path(__file__).with_name("example") / "annotations.csv"
PLACEHOLDERS = (
    "", "-", "?", "#n/a", "n/a", "na", "nan", "null", "missing", "unknown", "not specified", "no answer",
    "data expired", "consent revoked", "prefer not to say", "prefer not to answer", "rather not say",
)  # fmt: skip


class DataConfig(Record):
    """Where the annotations are and how to read them."""

    data: str | list[str]
    by: list[str] = []  # noqa: RUF012
    text_column: str = "text"
    context_column: str | None = None
    id_column: str | None = None
    label_column: str = "label"
    annotator_column: str | None = None
    label_columns: list[str] = []  # noqa: RUF012
    count_columns: list[str] = []  # noqa: RUF012
    judgements: str | None = None
    no_context: bool = False
    clean: bool = True
    positive: Label | list[Label] | None = None
    traits: str | None = None
    traits_key: str | None = None
    bins: dict[str, dict[str, float]] = {}  # noqa: RUF012
    missing_traits: list[str] = list(PLACEHOLDERS)  # noqa: RUF012
    missing_labels: list[str] = list(MISSING_WORDS)  # noqa: RUF012
    split_column: str | None = None
    encoding: str = TableFormat.encoding
    delimiter: str | None = None
    skip_rows: int = Field(0, ge=0)
    quoting: bool = True
    escape: str | None = None
    multiline: bool = False
    sheet: str | None = None
    format: FileFormat | None = None

    @property
    def locations(self) -> list[str]:
        return [self.data] if isinstance(self.data, str) else self.data

    @property
    def data_name(self) -> str:
        return ", ".join(self.locations)

    @property
    def cleaning(self) -> list[CleaningStep]:
        return CLEANING if self.clean else []

    @property
    def form(self) -> TableFormat:
        return TableFormat(**{field.name: getattr(self, field.name) for field in fields(TableFormat)})


class ModelConfig(Record):
    """What every stage of fitting may read."""

    model: ModelName = "logistic"
    seed: int = Field(default=0, ge=0, lt=2**31)
    device: TrainingDevice = "auto"

    @property
    def fine_tunes(self) -> bool:
        return self.model in ("tuned", "roberta", "roberta-shared")

    @property
    def trains_encoder(self) -> bool:
        return self.fine_tunes or self.model == "table"


class VoteConfig(Record):
    """How judgements become what a model learns."""

    learn_from: Literal["judgements", "majority"] = "judgements"
    scale: Scale = "auto"


class SearchConfig(ModelConfig):
    # An integer depth counts layers, and a float is a share of the encoder.
    layers: list[Depth] = Field([0.17, 0.25, 0.34, 0.42, 0.5], min_length=1)
    context_tokens: list[Annotated[int, Field(ge=0)]] = Field([0, 32], min_length=1)
    pooling: list[Annotated[list[Span], Field(min_length=1)]] = Field([["reply", "context"]], min_length=1)
    combine_layers: bool | None = None  # None leaves it to the size of the corpus
    prefer_cheap: bool = True
    max_tokens: int = Field(256, ge=8, le=8192)


class HeadConfig(ModelConfig):
    share_strength: bool = True
    kernel: Literal["auto", "linear", "rbf"] = (
        "linear"  # an RBF head would put embeddings of posts in the bundle
    )

    @property
    def fits_apart(self) -> bool:
        """Whether no perspective's labels reach another's model."""
        return self.model == "roberta" or not (self.trains_encoder or self.share_strength)


class TuningConfig(ModelConfig):
    epochs: PositiveInt = 4
    patience: PositiveInt = 2
    batch_size: PositiveInt = 16
    learning_rate: float = Field(3e-5, gt=0)


class NetworkConfig(SearchConfig, HeadConfig, TuningConfig):
    """All that shapes a network, given its data and encoder."""

    validation: Literal["folds", "holdout"] = "folds"


class DecisionConfig(Record):
    calibration: Calibration = "platt"
    aggregation: Rule = "sum-confidence"
    target_precision: Share | None = None
    target_recall: Share | None = None

    @property
    def has_target(self) -> bool:
        return bool(self.target_precision or self.target_recall)


class Config(DataConfig, VoteConfig, NetworkConfig, DecisionConfig):
    """Every key, flat as users write them. A stage takes only the part above that it reads."""

    preset: Preset = "default"
    encoder: str = ""  # empty takes the preset's, for the data's language
    cache: str | None = None
    source: str | None = None
    licence: str | None = None
    teacher: str | None = None
    unlabelled: str | None = None
    unlabelled_posts: PositiveInt = 12_000
    teacher_encoder: str = ""  # empty takes the usual one, for the data's language

    @property
    def published_split(self) -> str | None:
        """The column with the paper's own split, unless a seed asks for a new one.

        That split differs by group, so it is fair only to perspectives that are fitted apart.
        """
        unseeded = "seed" not in self.model_fields_set
        wanted = self.preset == "paper" and self.validation == "holdout" and unseeded
        return "paper_split" if wanted and self.fits_apart else None


_SMALL = (
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
)
ENCODERS: dict[str, tuple[str, str]] = {  # for English, and for any other language
    "default": ("intfloat/e5-small-v2", "FacebookAI/xlm-roberta-base"),
    "fast": _SMALL,
    "instant": _SMALL,  # only their vocabularies
    "best": ("intfloat/e5-large-v2", "FacebookAI/xlm-roberta-large"),
    "paper": ("FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"),
    "teacher": ("intfloat/e5-base-v2", "FacebookAI/xlm-roberta-base"),
}
ENCODERS_OF_MODELS = {"tuned": "fast", "table": "instant", "roberta": "paper", "roberta-shared": "paper"}
# It pools the reply alone, since most students cannot see the context.
TEACHER: dict[str, Any] = {
    "model": "logistic",
    "layers": [0.67],
    "context_tokens": [32],
    "pooling": [["reply"]],
}
# Depths to try where nothing else names any. These encoders are at their best past half way.
ENCODER_LAYERS: dict[str, list[int | float]] = {"e5-small-v2": [4, 5, 6, 7, 8], "xlm-roberta-base": [4, 6, 8]}
_FULL_PAIR: dict[str, Any] = {"layers": [1.0], "context_tokens": [200], "max_tokens": 200}
PRESETS: dict[str, dict[str, Any]] = {
    "fast": {
        "layers": [0.34, 0.5, 0.67],
        "context_tokens": [0],
    },
    "instant": {"model": "table"},
    "best": {
        "layers": [0.42, 0.5, 0.59, 0.67, 0.75],
        "context_tokens": [96],
        "combine_layers": True,
        "prefer_cheap": False,
    },
    "paper": {
        **_FULL_PAIR,
        "validation": "holdout",
        "share_strength": False,
        "calibration": "balanced",
        "clean": False,
        "learn_from": "majority",
        "scale": "nominal",
    },
}
MODEL_DEFAULTS: dict[str, dict[str, Any]] = {
    "roberta": {
        **_FULL_PAIR,
        "pooling": [["first"]],
        "validation": "holdout",
        "epochs": 20,
        "learning_rate": 5e-6,
    },
    "roberta-shared": {"pooling": [["reply"]], "validation": "holdout"},
    "tuned": {"layers": [2], "validation": "holdout", "epochs": 2, "batch_size": 32, "learning_rate": 2e-4},
    "table": {"layers": [1], "context_tokens": [0]},
}
_PATH_KEYS = ("data", "traits", "cache", "teacher", "unlabelled")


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
    lists = (key for key in ("by", "label_columns", "count_columns") if isinstance(settings.get(key), str))
    return settings | {key: [settings[key]] for key in lists}


def make_config(settings: dict[str, Any]) -> Config:
    if unknown := sorted(settings.keys() - Config.model_fields.keys()):
        raise ManyviewsError(
            f"Unknown setting {unknown[0]!r}. The settings are {', '.join(Config.model_fields)}."
        )
    if settings.get("data", []) == []:
        raise ManyviewsError("Name the annotations with --data, or with `data` in a --config file.")
    defaults = dict(PRESETS.get(str(settings.get("preset")), {}))
    if (
        settings.get("preset") == "fast"
        and settings.get("unlabelled")
        and settings.get("validation") != "folds"
    ):
        defaults["model"] = "tuned"
    defaults |= MODEL_DEFAULTS.get(str((defaults | settings).get("model")), {})
    try:
        config = Config.model_validate(defaults | settings)
    except ValidationError as error:
        raise ManyviewsError(f"Bad setting. {describe_invalid(error)}") from error
    if config.target_precision and config.target_recall:
        raise ManyviewsError("Set a target precision or a target recall, not both.")
    if config.has_target and config.aggregation != "sum-confidence":
        raise ManyviewsError(
            f"A target precision or recall needs sum-confidence: {config.aggregation} has no threshold."
        )
    if config.teacher and not config.unlabelled:
        raise ManyviewsError("A teacher needs posts to label: name them with --unlabelled.")
    if config.fine_tunes and config.validation == "folds":
        raise ManyviewsError('Fine-tuning is validated on held-out posts: set validation = "holdout".')
    return config
