"""The settings of training, in parts, so that each stage takes only what it reads."""

from typing import Annotated

from pydantic import Field, PositiveInt

from manyviews_score.format.labels import Label
from manyviews_score.format.records import Record
from manyviews_score.options import Rule
from manyviews_train.config.reading import DataConfig, Share
from manyviews_train.options import (
    Calibration,
    Kernel,
    LearnFrom,
    LongPosts,
    ModelName,
    Preset,
    Scale,
    Span,
    TrainingDevice,
    Validation,
)

Depth = PositiveInt | Annotated[float, Field(gt=0, le=1)]


class ModelConfig(Record):
    """What every stage of fitting may read."""

    model: ModelName = "logistic"
    seed: int = Field(default=0, ge=0, lt=2**31)
    device: TrainingDevice = "auto"


class VoteConfig(Record):
    """How judgements become targets."""

    learn_from: LearnFrom = "judgements"
    scale: Scale = "auto"


class SearchConfig(ModelConfig):
    # An integer depth counts layers, and a float is a share of the encoder.
    layers: list[Depth] = Field([0.17, 0.25, 0.34, 0.42, 0.5], min_length=1)
    context_tokens: list[Annotated[int, Field(ge=0)]] = Field([0, 32], min_length=1)
    pooling: list[Annotated[list[Span], Field(min_length=1)]] = Field([["reply", "context"]], min_length=1)
    combine_layers: bool | None = None  # None leaves it to the size of the corpus
    prefer_cheap: bool = True
    max_tokens: int = Field(256, ge=8, le=8192)
    long_posts: LongPosts = "auto"


class HeadConfig(ModelConfig):
    share_strength: bool = True
    # Linear by default, since an RBF head would put embeddings of posts in the bundle.
    kernel: Kernel = "linear"


class TuningConfig(ModelConfig):
    epochs: PositiveInt = 4
    patience: PositiveInt = 2
    batch_size: PositiveInt = 16
    learning_rate: float = Field(3e-5, gt=0)
    feed_forward_share: float = Field(1.0, gt=0, le=1)  # of the units, which a `tuned` trunk keeps
    with_token_table: bool = False  # beside a `tuned` trunk, if held-out posts gain by it


class NetworkConfig(SearchConfig, HeadConfig, TuningConfig):
    """All that shapes a network, given its data and encoder."""

    validation: Validation = "folds"


class DecisionConfig(Record):
    calibration: Calibration = "platt"
    aggregation: Rule = "sum-confidence"
    target_precision: Share | None = None
    target_recall: Share | None = None

    @property
    def has_target(self) -> bool:
        return bool(self.target_precision or self.target_recall)


class Config(DataConfig, VoteConfig, NetworkConfig, DecisionConfig):  # type: ignore[misc]
    """Every key, flat as users write them. A stage takes only the part above that it reads."""

    preset: Preset = "default"
    encoder: str = ""  # empty takes the preset's, for the data's language
    usual_label: Label | None = None  # None goes by the labels' names, and then takes the commonest
    cache: str | None = None
    source: str | None = None
    licence: str | None = None
    teacher: str | None = None
    unlabelled: str | None = None
    unlabelled_posts: PositiveInt = 12_000
    teacher_encoder: str = ""  # empty takes the usual one, for the data's language
