"""A trunk and a linear head, as every recipe of fine-tuning trains them."""

import math
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.numpy import load_file, save_file

from manyviews_score.arrays import Array, array_digest
from manyviews_score.folders import digest, staged_folder
from manyviews_score.format.passages import EncodedPosts, Sequences
from manyviews_train.config import TuningConfig
from manyviews_train.encoding.encoders import Encoder, pool, torch_device
from manyviews_train.encoding.setting import Setting
from manyviews_train.fit.heads.linear import LinearHead
from manyviews_train.fit.trunks.outputs import Outputs

EVALUATION_BATCH = 64
_HEAD_FILE = "head.safetensors"
_SORTED_BATCHES = 20


def batches_of(rows: Array, lengths: Array, size: int, random: np.random.Generator) -> list[Array]:
    """Random batches of similar lengths, so that little is padded."""
    if not len(rows):
        return []
    pools = np.array_split(random.permutation(rows), math.ceil(len(rows) / (size * _SORTED_BATCHES)))
    ordered = np.concatenate([part[np.argsort(lengths[part], kind="stable")] for part in pools])
    batches = np.array_split(ordered, math.ceil(len(rows) / size))
    return [batches[index] for index in random.permutation(len(batches))]


def passage_targets(targets: Array, posts: EncodedPosts) -> Array:
    """From (posts, outputs, labels) to (passages, outputs, labels). Passages share their post's weight."""
    return (targets / posts.counts[:, None, None].astype(targets.dtype))[posts.post_of_passage]


def _mixed_precision(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu._is_avx512_bf16_supported())  # emulated bfloat16 is slower than float32


class Trainee(torch.nn.Module):
    def __init__(
        self, trunk: Any, head: Any, outputs: Outputs, setting: Setting, sequences: Sequences, device: str
    ) -> None:
        super().__init__()
        self.outputs = outputs
        self.trunk, self.head, self.setting, self.sequences = trunk, head, setting, sequences
        self.device = torch_device(device)
        self._padding = torch.from_numpy(outputs.padding).to(self.device)
        self.to(self.device)

    def forward(self, rows: Array) -> torch.Tensor:
        """Scores shaped (posts, outputs, labels)."""
        spec, mixed = self.setting.tokenizer.preprocessing, _mixed_precision(self.device)
        step = 16 if mixed else 1  # bfloat16 kernels keep a plan for every shape
        longest = int(self.sequences.lengths[rows].max())
        width = min(math.ceil(longest / step) * step, spec.max_tokens)
        padded = self.sequences.padded(rows, width, spec.pad_id)
        ids, mask = (torch.from_numpy(part).to(self.device) for part in padded)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=mixed):
            features = pool(self.trunk, ids, mask, self.setting.taps, spec)
        return self.head(features.flatten(1)).view(-1, *self.outputs.shape) + self._padding

    def summed_loss(self, rows: Array, targets: Array) -> torch.Tensor:
        wanted = torch.from_numpy(targets[rows]).to(self.device)
        return -(wanted * self(rows).log_softmax(-1)).sum()

    def step(self, optimiser: torch.optim.Optimizer, loss: torch.Tensor) -> None:
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.parameters(), 1.0)
        optimiser.step()

    def save(self, folder: Path) -> None:
        self.cpu()
        with staged_folder(folder) as staged:
            self.trunk.save_pretrained(staged)
            weights, bias = (part.detach().numpy() for part in (self.head.weight, self.head.bias))
            save_file({"weights": weights.T.copy(), "bias": bias}, staged / _HEAD_FILE)


def trunk_name(
    encoder: Encoder, setting: Setting, sequences: Sequences, config: TuningConfig, *arrays: Array
) -> str:
    """A digest of all that shapes a trunk, by which a rerun finds it."""
    recipe = config.model_dump(include=TuningConfig.model_fields.keys() - {"device"})
    content = [array_digest(array) for array in (sequences.ids, sequences.lengths, *arrays)]
    return digest([encoder.identity, setting.taps, recipe, content, metadata.version("manyviews")])


def saved_heads(folder: Path, outputs: Outputs) -> list[LinearHead]:
    """A saved trainee's head for each question."""
    saved = load_file(folder / _HEAD_FILE)
    weights, bias = saved["weights"].reshape(-1, *outputs.shape), saved["bias"].reshape(outputs.shape)
    centre = np.zeros(len(weights), np.float32)
    return [
        LinearHead(centre, *pair) for pair in zip(outputs.split(weights), outputs.split(bias), strict=True)
    ]
