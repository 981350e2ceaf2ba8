"""What a model's columns and perspectives are called."""

from collections.abc import Sequence

from manyviews_score.errors import ManyviewsError, listing
from manyviews_score.format.manifest import Description
from manyviews_score.names import name_key


def label_suffixes(labels: Sequence[object]) -> dict[int, str]:
    """The labels that get a column, by index, and how its name ends. Of two, only the positive one does."""
    return {1: ""} if len(labels) == 2 else {index: f"_{label}" for index, label in enumerate(labels)}


def score_columns(labels: Sequence[object], perspectives: Sequence[str], ordinal: bool) -> list[str]:
    stems = ["probability", *(f"p_{name}" for name in perspectives)]
    probabilities = [stem + suffix for stem in stems for suffix in label_suffixes(labels).values()]
    ratings = ["expected", *(f"expected_{name}" for name in perspectives)] if ordinal else []
    return ["prediction", *probabilities, *ratings, "disagreement", "status"]


def choose_perspectives(model: Description, wanted: Sequence[str] | None) -> list[int]:
    """A perspective is named as trait_value, or by its value or trait alone."""
    if not wanted:
        return list(range(len(model.perspectives)))
    chosen: set[int] = set()
    known_as = [set(map(name_key, (p.name, p.value, p.trait))) for p in model.perspectives]
    for name in [wanted] if isinstance(wanted, str) else wanted:
        matches = [index for index, keys in enumerate(known_as) if name_key(name) in keys]
        if not matches:
            names = listing(p.name for p in model.perspectives)
            raise ManyviewsError(f"The bundle has no perspective {name!r}. It has {names}.")
        chosen.update(matches)
    return sorted(chosen)
