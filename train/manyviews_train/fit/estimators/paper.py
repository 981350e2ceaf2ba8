"""The method of Casola et al. (EMNLP 2023): a separate classifier for each perspective.

Nothing is shared, so there are no group effects to fit, and a split may differ by perspective.
"""

import numpy as np
import torch

from manyviews_score.arrays import Array
from manyviews_train.config import Config
from manyviews_train.fit.estimators.base import Estimator
from manyviews_train.fit.estimators.frozen import FrozenEncoder
from manyviews_train.fit.estimators.shared import SharedEncoder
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

    def outputs_per_encoder(self, outputs: int) -> list[Array]:
        return np.split(np.arange(outputs), outputs)


def published_split_column(config: Config, estimator: type[Estimator]) -> str | None:
    """The column with the paper's split, unless a seed asks for a new one.

    That split differs by group, so it would leak into any weights that perspectives share.
    """
    wanted = config.preset == "paper" and config.validation == "holdout"
    unseeded = "seed" not in config.model_fields_set
    return "paper_split" if wanted and unseeded and estimator.separates_perspectives else None
