"""Fine-tuning whole encoders on class-balanced targets, with early stopping."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import torch

from manyviews_score.arrays import Array
from manyviews_score.errors import log
from manyviews_score.format.passages import Sequences
from manyviews_train.config import TuningConfig
from manyviews_train.encoding.encoders import Encoder
from manyviews_train.encoding.setting import Setting
from manyviews_train.fit.calibration import balanced
from manyviews_train.fit.network import Network
from manyviews_train.fit.trunks.trainee import (
    EVALUATION_BATCH,
    Trainee,
    batches_of,
    passage_targets,
    saved_network,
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
    train: Array,
    test: Array,
    recipe: Recipe,
    config: TuningConfig,
    folder: Path,
) -> None:
    """Train one trunk on targets shaped (passages, perspectives, labels), and save its best epoch."""
    torch.manual_seed(config.seed)
    random, trunk = np.random.default_rng(config.seed), encoder.load(setting.layers)
    head = torch.nn.Linear(len(setting.taps) * encoder.config.hidden_size, train[0].size)
    trainee = Trainee(trunk, head, setting, sequences, config.device)
    head_rate = recipe.head_rate * config.learning_rate
    groups = [{"params": trunk.parameters()}, {"params": head.parameters(), "lr": head_rate}]
    optimiser = torch.optim.AdamW(groups, config.learning_rate, fused=True)
    train, test = balanced(train), balanced(test)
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


def fine_tune(
    encoder: Encoder,
    setting: Setting,
    posts: pl.DataFrame,
    targets: Sequence[tuple[Array, Array]],
    recipe: Recipe,
    config: TuningConfig,
    work: Path,
) -> Network:
    """A trunk for each pair of training and test targets. A rerun skips those that are finished in `work`."""
    encoded = setting.tokenizer.encode(posts["text"], posts["context"])
    sequences, folders = encoded.passages, []
    for number, pair in enumerate(targets, 1):
        train, test = (passage_targets(each, encoded) for each in pair)
        folders.append(work / trunk_name(encoder, setting, sequences, config, train, test))
        done = folders[-1].exists()
        log.info("Encoder %d of %d%s", number, len(targets), " is already fine-tuned" if done else "")
        if not done:
            _tune(encoder, setting, sequences, train, test, recipe, config, folders[-1])
    return saved_network(folders, setting, classes=train.shape[2])
