"""One calibrated classifier per group of annotators. Each name is imported when it is first used."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from manyviews_score.errors import ManyviewsError, needs_extra

if TYPE_CHECKING:
    from manyviews_export.exporting import export
    from manyviews_score.answers.prevalence import prevalence
    from manyviews_score.answers.samples.sampling import sample
    from manyviews_score.runtime.scorer import Scorer
    from manyviews_train.assess.comparison import compare
    from manyviews_train.assess.evaluation import evaluate
    from manyviews_train.people.command import groups
    from manyviews_train.training import train

__all__ = [
    "ManyviewsError",
    "Scorer",
    "compare",
    "evaluate",
    "export",
    "groups",
    "prevalence",
    "sample",
    "train",
]

_MODULES = {
    "Scorer": "manyviews_score.runtime.scorer",
    "train": "manyviews_train.training",
    "evaluate": "manyviews_train.assess.evaluation",
    "compare": "manyviews_train.assess.comparison",
    "groups": "manyviews_train.people.command",
    "prevalence": "manyviews_score.answers.prevalence",
    "sample": "manyviews_score.answers.samples.sampling",
    "export": "manyviews_export.exporting",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("manyviews")
    if name not in _MODULES:
        raise AttributeError(f"module 'manyviews' has no attribute {name!r}")
    with needs_extra("train"):
        return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
