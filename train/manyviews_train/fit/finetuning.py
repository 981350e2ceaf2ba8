"""Fine-tuning: an encoder per perspective, as in the paper, or one trunk with a head for each."""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl
import torch
from safetensors.numpy import load_file, save_file
from scipy.linalg import block_diag

from manyviews_score.arrays import Array, array_digest
from manyviews_score.errors import log
from manyviews_score.folders import digest, staged_folder
from manyviews_score.format.tokens import Sequences
from manyviews_train.config import TuningConfig
from manyviews_train.encoding.encoders import Encoder, pool, torch_device
from manyviews_train.encoding.setting import Setting
from manyviews_train.fit.calibration import balanced
from manyviews_train.fit.heads.linear import LinearHead
from manyviews_train.fit.network import Network
from manyviews_train.progress import track

_HEAD_FILE = "head.safetensors"
_SORTED_BATCHES = 20
_EVALUATION_BATCH = 64


def _paper_loss(cross_entropy: torch.Tensor) -> torch.Tensor:
    return 0.2 * (1 - torch.exp(-cross_entropy)) ** 5 * cross_entropy


def _batches(rows: Array, lengths: Array, size: int, random: np.random.Generator) -> list[Array]:
    """Random batches of similar lengths, so that little is padded."""
    if not len(rows):
        return []
    pools = np.array_split(random.permutation(rows), math.ceil(len(rows) / (size * _SORTED_BATCHES)))
    ordered = np.concatenate([part[np.argsort(lengths[part], kind="stable")] for part in pools])
    batches = np.array_split(ordered, math.ceil(len(rows) / size))
    return [batches[index] for index in random.permutation(len(batches))]


def _mixed_precision(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu._is_avx512_bf16_supported())  # emulated bfloat16 is slower than float32


def _tune(
    encoder: Encoder,
    setting: Setting,
    sequences: Sequences,
    fit: Array,
    held: Array,
    config: TuningConfig,
    folder: Path,
) -> None:
    """Train one trunk on targets shaped (posts, perspectives, labels), and save its best epoch."""
    torch.manual_seed(config.seed)
    random, device = np.random.default_rng(config.seed), torch_device(config.device)
    spec = setting.tokenizer.preprocessing
    trunk = encoder.load(setting.layers)
    head = torch.nn.Linear(len(setting.taps) * encoder.config.hidden_size, fit[0].size)
    both = torch.nn.ModuleList([trunk, head]).to(device)
    reshape: Callable[[torch.Tensor], torch.Tensor] = _paper_loss
    head_rate = config.learning_rate
    if config.model == "roberta-shared":
        reshape, head_rate = torch.nn.Identity(), 10 * config.learning_rate
    groups = [{"params": trunk.parameters()}, {"params": head.parameters(), "lr": head_rate}]
    optimiser = torch.optim.AdamW(groups, config.learning_rate, fused=True)
    fit, held = balanced(fit), balanced(held)
    fit_rows, held_rows = (np.flatnonzero(targets.any(axis=(1, 2))) for targets in (fit, held))

    def summed_loss(rows: Array, targets: Array) -> torch.Tensor:
        # Widths in steps of 16 keep the number of shapes, and so of kernel plans, small.
        width = min(-(-int(sequences.lengths[rows].max()) // 16) * 16, spec.max_tokens)
        ids, mask = (torch.from_numpy(part).to(device) for part in sequences.padded(rows, width, spec.pad_id))
        with torch.autocast(device.type, torch.bfloat16, enabled=_mixed_precision(device)):
            features = pool(trunk, ids, mask, setting.taps, spec)
        wanted = torch.from_numpy(targets[rows]).to(device)
        return -(wanted * head(features.flatten(1)).view(wanted.shape).log_softmax(-1)).sum()

    best_loss, best_epoch, best = math.inf, 0, {}
    for epoch in range(1, config.epochs + 1):
        both.train()
        batches = _batches(fit_rows, sequences.lengths, config.batch_size, random)
        for rows in track(batches, f"Epoch {epoch}", len(batches)):
            optimiser.zero_grad()
            reshape(summed_loss(rows, fit) / float(fit[rows].sum())).backward()
            torch.nn.utils.clip_grad_norm_(both.parameters(), 1.0)
            optimiser.step()
        both.eval()
        with torch.no_grad():
            batches = _batches(held_rows, sequences.lengths, _EVALUATION_BATCH, random)
            loss = sum(float(summed_loss(rows, held)) for rows in batches) / max(float(held.sum()), 1e-9)
        log.info("Epoch %d: validation loss %.4f", epoch, loss)
        if loss <= best_loss:
            best_loss, best_epoch = loss, epoch
            best = {name: tensor.detach().clone() for name, tensor in both.state_dict().items()}
        elif epoch - best_epoch >= config.patience:
            break
    both.load_state_dict(best)
    both.cpu()
    with staged_folder(folder) as staged:
        trunk.save_pretrained(staged)
        arrays = {"weights": head.weight.detach().numpy().T.copy(), "bias": head.bias.detach().numpy()}
        save_file(arrays, staged / _HEAD_FILE)


def fine_tune(
    encoder: Encoder,
    setting: Setting,
    posts: pl.DataFrame,
    fit: Array,
    held: Array,
    config: TuningConfig,
    work: Path,
) -> Network:
    """Trunks are kept in `work` under a digest of all that shaped them, so a rerun skips finished ones."""
    sequences = setting.tokenizer.encode(posts["text"], posts["context"])
    perspectives, classes = fit.shape[1:]
    owners = np.split(np.arange(perspectives), perspectives if config.model == "roberta" else 1)
    recipe = config.model_dump(include={"model", "seed", "epochs", "patience", "batch_size", "learning_rate"})
    folders = []
    for number, owned in enumerate(owners, 1):
        targets = fit[:, owned], held[:, owned]
        content = [array_digest(array) for array in (sequences.ids, sequences.lengths, *targets)]
        folders.append(work / digest([encoder.identity, setting.taps, recipe, content]))
        done = folders[-1].exists()
        log.info("Encoder %d of %d%s", number, len(owners), " is already fine-tuned" if done else "")
        if not done:
            _tune(encoder, setting, sequences, *targets, config, folders[-1])
    heads = [load_file(folder / _HEAD_FILE) for folder in folders]
    weights = block_diag(*(head["weights"] for head in heads)).reshape(-1, perspectives, classes)
    bias = np.concatenate([head["bias"] for head in heads]).reshape(perspectives, classes)
    head = LinearHead(np.zeros(len(weights), np.float32), weights, bias)
    return Network([Encoder(folder) for folder in folders], setting, head)
