"""Statistics of the inputs of an encoder's linear layers on real posts, for quantising and pruning."""

from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch

from manyviews_score.arrays import Array
from manyviews_score.format.passages import Sequences
from manyviews_score.runtime.batches import plan_batches
from manyviews_train.encoding.encoders import pool
from manyviews_train.encoding.setting import Setting

_TOKEN_BUDGET = 2048  # of a batch
_LENGTH_STEP = 8


class Activations:
    """Running statistics of a linear layer's input, per channel, and the largest magnitude of its output."""

    def __init__(self, width: int) -> None:
        self.peak_output = 0.0
        self._count = 0
        self._low = torch.full([width], torch.inf)
        self._high = torch.full([width], -torch.inf)
        self._sum = torch.zeros(width, dtype=torch.float64)
        self._squared_peaks = torch.zeros(width, dtype=torch.float64)
        # Products are summed about the first batch's mean, to avoid cancellation where the mean is large.
        self._origin = torch.zeros(width)
        self._products = torch.zeros(width, width)

    def add(self, tokens: torch.Tensor) -> None:
        """Count a batch of inputs, shaped (tokens, channels)."""
        if not self._count:
            self._origin = tokens.mean(0)
        self._count += len(tokens)
        self._low = self._low.minimum(tokens.amin(0))
        self._high = self._high.maximum(tokens.amax(0))
        self._sum = self._sum + tokens.sum(0)
        peak, peak_channel = tokens.max(1)
        squared_peaks = peak_channel.bincount(peak.double().square(), minlength=tokens.shape[1])
        self._squared_peaks = self._squared_peaks + squared_peaks
        centred = tokens - self._origin
        self._products.addmm_(centred.T, centred)

    @property
    def range(self) -> tuple[Array, Array]:
        """The minima and maxima, each (channels,)."""
        return self._low.numpy(), self._high.numpy()

    @property
    def mean(self) -> Array:
        """(channels,)."""
        return (self._sum / self._count).float().numpy()

    @property
    def covariance(self) -> Array:
        """(channels, channels)."""
        offset = self.mean - self._origin.numpy()
        return self._products.numpy() / self._count - offset[:, None] * offset

    @property
    def loudest_first(self) -> Array:
        """The channels, outliers first: by their summed squares over the tokens whose maximum they hold."""
        return self._squared_peaks.argsort(descending=True, stable=True).numpy()


class Observed(NamedTuple):
    layers: dict[str, Activations]  # by the linear layer's name in the module
    sequences: Sequences
    pad_id: int
    mean_features: Array  # (features,), pooled and then averaged over the posts


def _record(
    name: str, activations: Activations, is_token: torch.Tensor, _: Any, inputs: Any, output: torch.Tensor
) -> None:
    """A forward hook. `is_token`, (posts, length), is false for padding."""
    activations.peak_output = max(activations.peak_output, float(output[is_token].abs().max()))
    if not name.endswith((".key", ".value")):  # their input is the query's, and is looked up under its name
        activations.add(inputs[0][is_token])


def observe(module: Any, sequences: Sequences, setting: Setting) -> Observed:
    """Run the encoder on the CPU, recording each of its linear layers."""
    layers = {
        name: layer for name, layer in module.cpu().named_modules() if isinstance(layer, torch.nn.Linear)
    }
    activations = {name: Activations(layer.in_features) for name, layer in layers.items()}
    preprocessing = setting.tokenizer.preprocessing
    features = []
    for rows, _ in plan_batches(sequences.lengths, _TOKEN_BUDGET, _LENGTH_STEP):
        longest = sequences.lengths[rows].max()
        ids, mask = map(torch.from_numpy, sequences.padded(rows, longest, preprocessing.pad_id))
        with torch.no_grad(), ExitStack() as hooks:
            for name, layer in layers.items():
                hook = partial(_record, name, activations[name], mask.bool())
                hooks.enter_context(layer.register_forward_hook(hook))
            features.append(pool(module, ids, mask, setting.taps, preprocessing).flatten(1))
    return Observed(activations, sequences, preprocessing.pad_id, torch.cat(features).mean(0).numpy())
