"""The defaults that depend on the preset, the model or the encoder."""

from typing import Any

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
_FULL_PAIR: dict[str, Any] = {
    "layers": [1.0],
    "context_tokens": [200],
    "max_tokens": 200,
    "long_posts": "truncate",
}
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
# Several questions need more depth. With half the units, three layers have the arithmetic of two.
TRUNK_OF_SEVERAL_QUESTIONS: dict[str, Any] = {
    "layers": [3],
    "feed_forward_share": 0.5,
    "with_token_table": True,
    "batch_size": 48,
    "learning_rate": 3e-4,
}
