"""Training's settings."""

from pathlib import Path

from manyviews_train.config.loading import given_settings, make_config, split_data
from manyviews_train.config.reading import DataConfig
from manyviews_train.config.training import (
    Config,
    DecisionConfig,
    HeadConfig,
    NetworkConfig,
    SearchConfig,
    TuningConfig,
)

__all__ = [
    "EXAMPLE_DATA",
    "Config",
    "DataConfig",
    "DecisionConfig",
    "HeadConfig",
    "NetworkConfig",
    "SearchConfig",
    "TuningConfig",
    "given_settings",
    "make_config",
    "split_data",
]

EXAMPLE_DATA = Path(__file__).parents[1] / "example" / "annotations.csv"
