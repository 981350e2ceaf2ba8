"""Fine-tuning whole encoders on class-balanced targets, with early stopping."""

import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import torch

from manyviews_score.arrays import Array
from manyviews_score.errors import log
from manyviews_score.format.passages import Sequences
from manyviews_train.config import TuningConfig
from manyviews_train.encoding.encoders import Encoder, SavedEncoder
from manyviews_train.encoding.setting import Setting
from manyviews_train.fit.calibration import balanced
from manyviews_train.fit.heads.linear import LinearHead
from manyviews_train.fit.trunks.outputs import Outputs
from manyviews_train.fit.trunks.trainee import (
    EVALUATION_BATCH,
    Trainee,
    batches_of,
    passage_targets,
    saved_heads,
    trunk_name,
)
from manyviews_train.progress import track


class Recipe(NamedTuple):
    head_rate: float  # times the trunk's learning rate
    transform_loss: Callable[[torch.Tensor], torch.Tensor]  # from a batch's mean cross-entropy


def _tune(
    encoder: Encoder,
    setting: Setting,
    sequences: Sequences,
    outputs: Outputs,
    train: Array,
    test: Array,
    recipe: Recipe,
    config: TuningConfig,
    folder: Path,
) -> None:
    """Train one trunk on targets shaped (passages, outputs, labels), and save its best epoch."""
    torch.manual_seed(config.seed)
    random, trunk = np.random.default_rng(config.seed), encoder.load(setting.layers)
    head = torch.nn.Linear(len(setting.taps) * encoder.config.hidden_size, train[0].size)
    trainee = Trainee(trunk, head, outputs, setting, sequences, config.device)
    head_rate = recipe.head_rate * config.learning_rate
    groups = [{"params": trunk.parameters()}, {"params": head.parameters(), "lr": head_rate}]
    optimiser = torch.optim.AdamW(groups, config.learning_rate, fused=True)
    train, test = (outputs.stack(list(map(balanced, outputs.split(each)))) for each in (train, test))
    train_rows, test_rows = (np.flatnonzero(targets.any(axis=(1, 2))) for targets in (train, test))
    best_loss, best_epoch, best = math.inf, 0, {}
    for epoch in range(1, config.epochs + 1):
        trainee.train()
        batches = batches_of(train_rows, sequences.lengths, config.batch_size, random)
        for rows in track(batches, f"Epoch {epoch}", len(batches)):
            cross_entropy = trainee.summed_loss(rows, train) / float(train[rows].sum())
            trainee.step(optimiser, recipe.transform_loss(cross_entropy))
        trainee.eval()
        with torch.no_grad():
            batches = batches_of(test_rows, sequences.lengths, EVALUATION_BATCH, random)
            loss = sum(float(trainee.summed_loss(rows, test)) for rows in batches)
        log.info("Epoch %d: validation loss %.4f", epoch, loss / max(float(test.sum()), 1e-9))
        if loss <= best_loss:
            best_loss, best_epoch = loss, epoch
            best = {name: tensor.detach().clone() for name, tensor in trainee.state_dict().items()}
        elif epoch - best_epoch >= config.patience:
            break
    trainee.load_state_dict(best)
    trainee.save(folder)


class TrunkTargets(NamedTuple):
    """What one trunk is to learn: for each of some questions, targets shaped (posts, outputs, labels)."""

    train: list[Array]
    test: list[Array]


def fine_tune(
    encoder: Encoder,
    setting: Setting,
    posts: pl.DataFrame,
    targets: Sequence[TrunkTargets],
    recipe: Recipe,
    config: TuningConfig,
    work: Path,
) -> Iterator[tuple[SavedEncoder, list[LinearHead]]]:
    """A trunk and its heads for each of the targets. A rerun skips those that are finished in `work`."""
    encoded = setting.tokenizer.encode(posts["text"], posts["context"])
    for number, of_trunk in enumerate(targets, 1):
        outputs = Outputs(of_trunk.train)
        train, test = (passage_targets(outputs.stack(each), encoded) for each in of_trunk)
        folder = work / trunk_name(encoder, setting, encoded.passages, config, train, test)
        log.info(
            "Encoder %d of %d%s", number, len(targets), " is already fine-tuned" if folder.exists() else ""
        )
        if not folder.exists():
            _tune(encoder, setting, encoded.passages, outputs, train, test, recipe, config, folder)
        yield SavedEncoder(folder), saved_heads(folder, outputs)
