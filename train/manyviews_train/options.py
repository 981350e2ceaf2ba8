"""Training's choices, light enough for --help to import."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

Preset = Literal["default", "fast", "instant", "best", "paper"]
ModelName = Literal["logistic", "svm", "forest", "xgboost", "tuned", "table", "roberta", "roberta-shared"]
Calibration = Literal["platt", "balanced", "none"]
TrainingDevice = Literal["auto", "cpu", "cuda"]
Scale = Literal["auto", "nominal", "ordinal"]
Span = Literal["reply", "context", "all", "first"]
LongPosts = Literal["auto", "max", "mean", "truncate"]
LearnFrom = Literal["judgements", "majority"]
Kernel = Literal["auto", "linear", "rbf"]
Validation = Literal["folds", "holdout"]
Bins = Mapping[str, Mapping[str, float]]  # column -> the name of each bin -> where it starts
SettingsByQuestion = Mapping[str, Mapping[str, Any]]  # question -> config key -> its value

DEFAULT_RUN = Path("artifacts/run")
DEFAULT_COMPARISON = Path("artifacts/compare")
