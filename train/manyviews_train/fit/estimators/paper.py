"""The method of Casola et al. (EMNLP 2023): a separate classifier for each perspective.

Nothing is shared, so there are no group effects to fit, and a split may differ by perspective.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch

from manyviews_train.config import Config
from manyviews_train.fit.estimators.base import Estimator
from manyviews_train.fit.estimators.frozen import FrozenEncoder
from manyviews_train.fit.estimators.shared import Assignment, SharedEncoder
from manyviews_train.fit.estimators.training_set import TrainingSet
from manyviews_train.fit.trunks.early_stopping import Recipe


def _focal_loss(cross_entropy: torch.Tensor) -> torch.Tensor:
    """With alpha 0.2 and gamma 5, on a batch's mean cross-entropy."""
    return 0.2 * (1 - torch.exp(-cross_entropy)) ** 5 * cross_entropy


class SeparateHeads(FrozenEncoder):
    """`share_strength = false`: a head per perspective, on one frozen encoder."""

    separates_perspectives = True


class SeparateEncoders(SharedEncoder):
    """`--model roberta`: a fine-tuned encoder per perspective."""

    separates_perspectives = True
    recipe = Recipe(head_rate=1, transform_loss=_focal_loss)

    def assignments(self, training_sets: Sequence[TrainingSet]) -> list[Assignment]:
        """A perspective's encoder learns all of its questions."""
        by_perspective = defaultdict[str, Assignment](dict)
        for number, training_set in enumerate(training_sets):
            for output, perspective in enumerate(training_set.question.perspectives):
                by_perspective[perspective.name][number] = np.array([output])
        return list(by_perspective.values())


def published_split_column(config: Config, estimator: type[Estimator]) -> str | None:
    """The column with the paper's split, unless a seed asks for a new one.

    That split differs by group, so it would leak into any weights that perspectives share.
    """
    wanted = config.preset == "paper" and config.validation == "holdout"
    unseeded = "seed" not in config.model_fields_set
    return "paper_split" if wanted and unseeded and estimator.separates_perspectives else None
