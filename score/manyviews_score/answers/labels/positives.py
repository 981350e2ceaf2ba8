"""Which of a sample's labels count as positive. All labels here are keys, as `label_key` makes them."""

from difflib import SequenceMatcher

from manyviews_score.answers.scored import Positive
from manyviews_score.errors import ManyviewsError, listing
from manyviews_score.format.labels import Label, label_key, named_labels, plain_positive

_LIKELY_TYPO = 0.85  # as difflib's ratio


def _check_no_typos(strays: list[str], chosen: set[str]) -> None:
    for stray in strays:
        for label in chosen - {stray}:
            if stray[0] == label[:1] and SequenceMatcher(None, stray, label).ratio() >= _LIKELY_TYPO:
                raise ManyviewsError(
                    f"The sample's label {stray!r} would count as negative, and looks like {label!r}. "
                    "Correct it, or add it to --positive."
                )


def _named_positive(labels: list[str], named: Label | list[Label], predicted: list[str]) -> set[str]:
    chosen = set(map(label_key, named_labels(labels, named)))
    if len(predicted) > 2 and set(labels) == {"0", "1"} and not chosen & set(labels):
        raise ManyviewsError(
            f"The sample's labels are 0 and 1, and neither is in --positive {listing(sorted(chosen))}. If "
            "they mean no and yes, write those words. If they are the model's classes, write no for both."
        )
    strays = [label for label in labels if label not in predicted]
    # A model of two classes may have merged the data's labels, so a sample can have others than the model's.
    is_merged = len(predicted) <= 2 and bool(chosen & set(labels))
    has_both_model_labels = len(predicted) == 2 and set(predicted) <= set(labels)
    are_ratings = all(map(str.isdigit, strays))
    may_have_strays = is_merged and (are_ratings or not has_both_model_labels)
    if strays and not may_have_strays:
        raise ManyviewsError(
            f"The sample's labels {listing(labels)} do not fit --positive {listing(sorted(chosen))} and the "
            f"model's {listing(predicted)}. Correct {listing(strays)}, or label with yes and no."
        )
    _check_no_typos([stray for stray in strays if stray not in chosen], chosen)
    return chosen


def positive_labels(labels: list[str], named: Positive, predicted: list[str]) -> set[str]:
    """`named` is --positive, and `predicted` holds the model's labels, the positive one last."""
    if set(labels) <= {"no", "yes"} and not set(labels) & set(predicted):
        return {"yes"}
    if named is not None:
        return _named_positive(labels, named, predicted)
    if len(predicted) == 2 and set(labels) <= set(predicted):
        return {predicted[1]}
    if set(labels) <= {"0", "1"} or set(labels) <= {"no", "yes"}:
        return {"1", "yes"}
    # A sample with one label takes the other from the model.
    both = list(dict.fromkeys([*labels, *predicted] if len(labels) == 1 else labels))
    if len(both) != 2:
        raise ManyviewsError(
            f"Which of the sample's labels {listing(labels)} count? Name them with --positive."
        )
    return {plain_positive(both)}
