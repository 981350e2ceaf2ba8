"""Fine-tuning a shallow trunk on soft labels. The schedule is fixed, so held-out posts play no part in it."""

import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl
import torch

from manyviews_score.arrays import Array
from manyviews_score.errors import log
from manyviews_score.folders import whole_file
from manyviews_train.config import TuningConfig
from manyviews_train.encoding.encoders import Encoder, SavedEncoder
from manyviews_train.encoding.setting import Setting
from manyviews_train.fit.network import Network
from manyviews_train.fit.trunks.outputs import Outputs
from manyviews_train.fit.trunks.pruning import narrow, prune
from manyviews_train.fit.trunks.trainee import Trainee, batches_of, passage_targets, saved_heads, trunk_name
from manyviews_train.progress import track

_WARM_UP = 0.06  # of the steps
_HEAD_RATE, _DEVIATION_RATE = 10, 1  # times the trunk's
_CHECKPOINT_SECONDS = 20
_MOST_STRESS = 4


class _SharedHead(torch.nn.Module):
    """A question's weights plus a deviation per output, which learns slowly since groups may be small."""

    def __init__(self, width: int, outputs: Outputs, bias: Array) -> None:
        super().__init__()
        self._question_of_output = outputs.question_of_output.tolist()
        questions, labels = self._question_of_output[-1] + 1, outputs.shape[1]
        self.shared = torch.nn.Parameter(torch.zeros(questions, labels, width))
        self.deviation = torch.nn.Parameter(torch.zeros(*outputs.shape, width))
        self.bias = torch.nn.Parameter(torch.tensor(bias, dtype=torch.float32).flatten())

    @property
    def weight(self) -> torch.Tensor:
        return (self.shared[self._question_of_output] + self.deviation).flatten(0, 1)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.linear(features, self.weight, self.bias)


def _train(trainee: Trainee, targets: Array, config: TuningConfig, checkpoint: Path) -> None:
    """Without dropout, so that a run that continues from its checkpoint ends as an unbroken one would."""
    trainee.trunk.get_input_embeddings().requires_grad_(False)  # most words occur too seldom to relearn
    learnt = {name: tensor for name, tensor in trainee.named_parameters() if tensor.requires_grad}
    head, rates = trainee.head, [1, _HEAD_RATE, _DEVIATION_RATE]
    parts = list(trainee.trunk.parameters()), [head.shared, head.bias], [head.deviation]
    optimiser = torch.optim.AdamW([{"params": part} for part in parts], fused=True)
    rows, random = np.flatnonzero(targets.any(axis=(1, 2))), np.random.default_rng(config.seed)
    lengths, usual_weight = trainee.sequences.lengths, float(targets.sum()) / len(rows)
    batches = []
    for _ in range(config.epochs):
        batches += batches_of(rows, lengths, config.batch_size, random)
    done, saved_at = 0, time.monotonic()
    if checkpoint.exists():
        state = torch.load(checkpoint, trainee.device, weights_only=True)
        trainee.load_state_dict(state["learnt"], strict=False)
        optimiser.load_state_dict(state["optimiser"])
        done = state["done"]
        log.info("Continuing from step %d of %d", done, len(batches))
    for step in track(range(done, len(batches)), "Fine-tuning", len(batches) - done):
        warm_up = (step + 1) / (1 + _WARM_UP * len(batches))
        decay = (1 - step / len(batches)) / (1 - _WARM_UP)
        for group, rate in zip(optimiser.param_groups, rates, strict=True):
            group["lr"] = config.learning_rate * rate * min(warm_up, decay)
        loss = trainee.summed_loss(batches[step], targets)
        trainee.step(optimiser, loss / (usual_weight * len(batches[step])))
        if time.monotonic() - saved_at >= _CHECKPOINT_SECONDS:
            # Given a path, torch reports a full disk as an unnamed RuntimeError.
            with whole_file(checkpoint) as path, path.open("wb") as file:
                torch.save({"learnt": learnt, "optimiser": optimiser.state_dict(), "done": step + 1}, file)
            saved_at = time.monotonic()


def _with_rare_labels_stressed(targets: Array) -> Array:
    """Or the common questions would shape the trunk alone. Calibration undoes it."""
    totals = targets.sum(axis=(0, 1))
    rarity = totals.max() / np.maximum(totals, 1e-9)
    return targets * np.minimum(np.sqrt(rarity), _MOST_STRESS)


def _log_base_rates(targets: Array) -> Array:
    """(outputs, labels), as centred logits."""
    logs = np.log(targets.sum(axis=0) + 1)
    return logs - logs.mean(axis=1, keepdims=True)


def tune_shallow(
    encoder: Encoder,
    setting: Setting,
    posts: pl.DataFrame,
    of_questions: Sequence[Array],
    checks_of_questions: Sequence[Array],
    config: TuningConfig,
    work: Path,
) -> list[Network]:
    """Takes each question's targets, and a teacher's labels of the posts by which pruning is judged."""
    encoded, outputs = setting.tokenizer.encode(posts["text"], posts["context"]), Outputs(of_questions)
    bias = np.zeros(outputs.shape)
    if len(of_questions) > 1:
        of_questions = list(map(_with_rare_labels_stressed, of_questions))
        bias = outputs.stack([_log_base_rates(each)[None] for each in of_questions])[0]
    sequences, targets = encoded.passages, passage_targets(outputs.stack(of_questions), encoded)
    checks = outputs.stack(checks_of_questions)[encoded.post_of_passage]
    folder = work / trunk_name(encoder, setting, sequences, config, targets, checks)
    if not folder.exists():
        head = _SharedHead(len(setting.taps) * encoder.config.hidden_size, outputs, bias)
        trainee = Trainee(
            encoder.load(setting.layers), head, outputs, setting, sequences, config.device
        ).eval()
        fitted_rows = np.flatnonzero(targets.any(axis=(1, 2)))
        if config.feed_forward_share < 1:
            narrow(trainee, fitted_rows, config.feed_forward_share)
        _train(trainee, targets, config, folder.with_suffix(".checkpoint"))
        if checks.any():
            prune(trainee, fitted_rows, checks)
        trainee.save(folder)
    encoders = [SavedEncoder(folder)]
    return [Network(encoders, setting, each) for each in saved_heads(folder, outputs)]
