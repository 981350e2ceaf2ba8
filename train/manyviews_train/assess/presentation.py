"""An evaluation as sentences and tables, for the terminal and the report alike."""

from itertools import islice

from manyviews_score.format.text_tables import MOST_ROWS
from manyviews_train.assess.results import Evaluation


def _shown(value: float | None) -> str:
    return "" if value is None else f"{value:.3f}"


def evaluation_notes(result: Evaluation) -> list[str]:
    notes = [] if result.threshold is None else [f"Threshold: {result.threshold:.3f}"]
    if len(result.perspectives) > MOST_ROWS:
        notes.append(
            f"The table shows {MOST_ROWS} of {len(result.perspectives):,} perspectives; --json has all"
        )
    if result.tied_posts:
        notes.append(f"Left out for having no majority: {result.tied_posts:,} posts")
    if result.unfamiliar_posts:
        notes.append(f"Unfamiliar to the model, and counted all the same: {result.unfamiliar_posts:,} posts")
    if result.seen_in_training is not None:
        notes.append(f"Seen in training: {result.seen_in_training:,} of {result.posts:,} posts")
    if result.soft_distance is not None:
        notes.append(f"Distance to the soft labels: {result.soft_distance:.3f}")
    if result.annotator_error is not None:
        notes.append(f"Error in each annotator's own label: {result.annotator_error:.3f}")
    return notes


def evaluation_tables(result: Evaluation) -> list[tuple[list[str], list[list[str]]]]:
    header = ["perspective", "macro-F1", "AUC", "decides", "uncalibrated"]
    if any(each.own_posts for each in result.perspectives.values()):
        header += ["own posts", "own F1", "own distance"]
    rows = []
    for name, each in islice(result.perspectives.items(), MOST_ROWS):
        shares = f"{result.decision_share[name]:.1%}", f"{result.decision_share_uncalibrated[name]:.1%}"
        own = f"{each.own_posts:,}", _shown(each.own_macro_f1), _shown(each.own_soft_distance)
        rows.append([name, _shown(each.macro_f1), _shown(each.auc), *shares, *own][: len(header)])
    rules = [[str(rule), _shown(f1)] for rule, f1 in result.rules.items()]
    return [(["rule", "macro-F1"], rules), (header, rows)]
