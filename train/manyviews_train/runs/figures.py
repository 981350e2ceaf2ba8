"""The figures that a run records: its held-out quality, a token table's, and how it follows a teacher."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from manyviews_score.arrays import Array
from manyviews_score.format.manifest import Baseline, Quality
from manyviews_train.config import DecisionConfig
from manyviews_train.data.votes import NO_LABEL, one_hot
from manyviews_train.fit.decisions import HeldOut, cross_fitted
from manyviews_train.fit.estimators.base import Fit
from manyviews_train.fit.estimators.table import count_tokens, cross_validate_tables
from manyviews_train.fit.metrics import auc_within_folds, beats_chance, closeness, quality
from manyviews_train.runs.model import Model
from manyviews_train.runs.run_record import Teaching


class CrossFitted:
    """Held-out posts' labels and probabilities, each from calibrators and rules that did not see it."""

    def __init__(self, fit: Fit, held_out: HeldOut, rows: Array, config: DecisionConfig) -> None:
        self.held_out, self.rows, self._rule = held_out, rows, config.aggregation
        self._question, self._groups = fit.training_set.question, fit.split.groups[rows]
        self._folds, self._cross_validated = fit.split.subfolds(rows), len(fit.split.folds) > 1
        self._labels, self._probability = cross_fitted(held_out, self._folds, config)
        self._truth = np.where(held_out.unseen, held_out.consensus, NO_LABEL)

    @property
    def quality(self) -> Quality:
        pooled = quality(self._truth, self._labels[self._rule], self._probability, self._question.ratings)
        auc = auc_within_folds(self._truth, self._probability, self._folds)
        return pooled.model_copy(update={"auc": auc.area if auc else None})

    @property
    def beats_chance(self) -> bool:
        return beats_chance(self._truth, self._probability, self._folds, self._groups, self._cross_validated)

    def log_loss(self, rows: Array) -> float:
        """On those of its posts that are among these."""
        counted = np.isin(self.rows, rows) & (self._truth != NO_LABEL)
        return -float(np.log(self._probability[counted, self._truth[counted]] + 1e-9).mean())

    def baseline(self, unfamiliar: Array) -> Baseline:
        """What scoring gives on posts like the training posts. `unfamiliar` is a mask over all of those."""
        familiar, classes = self.held_out.unseen & ~unfamiliar[self.rows], len(self._question.labels)
        label_shares = {
            rule: one_hot(labels[familiar], classes).mean(axis=0).tolist()
            for rule, labels in self._labels.items()
        }
        return Baseline(
            unfamiliar_share=float(unfamiliar.mean()),
            label_shares=label_shares,
            mean_probability=self._probability[familiar].mean(axis=0).tolist(),
        )


def table_scores(fits: Sequence[Fit]) -> list[Array]:
    """Each question's held-out scores from an untaught token table, on the same tokens and split."""
    dataset, tokenizer = fits[0].training_set.dataset, fits[0].network.setting.tokenizer
    counts = count_tokens(dataset.posts.with_columns(context=pl.lit(None, pl.String)), tokenizer, dataset)
    untaught = [replace(fit.training_set, pseudo_labels=None) for fit in fits]
    return [each.scores for each in cross_validate_tables(counts, untaught, fits[0].split)]


def table_quality(scores: Array, fit: Fit, beside: CrossFitted, config: DecisionConfig) -> Quality:
    """Of those scores on the same held-out posts, without perspectives."""
    rows, targets = beside.rows, fit.training_set.question.pooled_targets()
    held_out = replace(
        beside.held_out, scores=scores[rows], targets=targets[rows], calibrator=np.zeros(1, int)
    )
    return CrossFitted(fit, held_out, rows, DecisionConfig(calibration=config.calibration)).quality


def check_features(fit: Fit, device: str) -> Array | None:
    """Of the teacher's posts that were kept back, if there are any."""
    pseudo_labels = fit.training_set.pseudo_labels
    if pseudo_labels is None or not pseudo_labels.is_check.any():
        return None
    return fit.network.features(pseudo_labels.posts.filter(pseudo_labels.is_check), device)


def teaching_figures(model: Model, fit: Fit, features: Array | None) -> Teaching | None:
    """`features` are from `check_features`."""
    if (pseudo_labels := fit.training_set.pseudo_labels) is None:
        return None
    is_check, correlation, gap = pseudo_labels.is_check, None, None
    if features is not None:
        teacher = pseudo_labels.probabilities(fit.split.served)[is_check]
        correlation, gap = closeness(model.verdicts(features).probabilities, teacher)
    return Teaching(
        teacher=pseudo_labels.teacher_name,
        posts=pseudo_labels.unlabelled_count - int(is_check.sum()),
        checked_posts=int(is_check.sum()),
        correlation=correlation,
        mean_gap=gap,
    )
