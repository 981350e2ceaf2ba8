"""Pretrained encoders in torch, cut to the layers that are used, and pooling of their states."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer

from manyviews_score.arrays import Array
from manyviews_score.errors import ManyviewsError, log
from manyviews_score.format.manifest import CleaningStep, Preprocessing
from manyviews_score.format.passages import Sequences
from manyviews_score.format.tokens import PostTokenizer
from manyviews_score.runtime.batches import plan_batches
from manyviews_score.threads import usable_cores
from manyviews_train.encoding.emoji_tokens import EmojiToken, add_emoji, embed_emoji
from manyviews_train.encoding.families import FAMILIES, TokenTableFamily, family_of
from manyviews_train.encoding.setting import Tap
from manyviews_train.encoding.tokenizing import make_tokenizer

_CPU_TOKEN_BUDGET, _GPU_TOKEN_BUDGET = 768, 16_384


def torch_device(choice: str) -> torch.device:
    if choice == "cuda" and not torch.cuda.is_available():
        raise ManyviewsError("torch cannot use a GPU here. Install its CUDA build, or pass --device cpu.")
    return torch.device("cuda" if choice != "cpu" and torch.cuda.is_available() else "cpu")


class Encoder:
    """A hub name or folder. Weights are read only when they are needed."""

    def __init__(self, source: str | Path) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self.source = str(source)
        self._kept: dict[int, Any] = {}
        self.config = config = self._fetch(transformers.AutoConfig)
        if config.model_type not in FAMILIES:
            supported = ", ".join(FAMILIES)
            raise ManyviewsError(
                f"{source} is a {config.model_type} model; the supported types are {supported}."
            )
        self.family = family_of(config)
        if problem := self.family.why_unexportable():
            raise ManyviewsError(f"The encoder {source} cannot be exported: it {problem}.")

    def _fetch(self, loader: Any, **options: Any) -> Any:
        try:
            return loader.from_pretrained(self.source, trust_remote_code=False, **options)
        except (OSError, ValueError) as error:
            raise ManyviewsError(
                f"Cannot load the encoder {self.source}: {str(error).splitlines()[0]}"
            ) from error

    @property
    def name(self) -> str:
        """Without the folders above it, since it goes into bundles."""
        return Path(self.source).resolve().name if Path(self.source).is_dir() else self.source

    @cached_property
    def identity(self) -> object:
        """Changes when the weights do."""
        if not Path(self.source).is_dir():
            return self.source, getattr(self.config, "_commit_hash", None), self.emoji_tokens
        files = sorted(path for path in Path(self.source).resolve().iterdir() if path.is_file())
        return [
            (str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in files
        ], self.emoji_tokens

    @property
    def is_token_table(self) -> bool:
        return isinstance(self.family, TokenTableFamily)

    @property
    def max_tokens(self) -> int:
        return self.config.max_position_embeddings - self.family.first_position

    def warn_of_unused(self, max_tokens: int | None) -> None:
        """Say what training will ignore: a classifier's head, or a length past the encoder's limit."""
        if any(name.endswith("Classification") for name in self.config.architectures or ()):
            log.warning(
                "%s is a fine-tuned classifier. Its head and any layers above the chosen depth are dropped, "
                "so the new model learns from your labels alone and will not give its scores",
                self.name,
            )
        if max_tokens and max_tokens > self.max_tokens:
            log.warning(
                "max_tokens is %d, but %s reads at most %d, so no passage is longer",
                *(max_tokens, self.name, self.max_tokens),
            )

    def depth(self, wanted: int | float) -> int:
        total = self.config.num_hidden_layers
        if isinstance(wanted, int) and wanted > total:
            raise ManyviewsError(f"The encoder has {total} layers, so it has no layer {wanted}.")
        return wanted if isinstance(wanted, int) else max(1, round(wanted * total))

    def flops_per_token(self, layers: int) -> int:
        width = self.config.hidden_size
        return 2 * layers * width * (4 * width + 2 * self.config.intermediate_size)

    @cached_property
    def _vocabulary(self) -> tuple[Tokenizer, list[EmojiToken]]:
        """The encoder's tokenizer with emoji added, and the tokens that were new to it."""
        tokenizer = self._fetch(transformers.AutoTokenizer)
        if not hasattr(tokenizer, "backend_tokenizer") or len(tokenizer) <= len(tokenizer.all_special_ids):
            raise ManyviewsError(
                f"The encoder {self.source} has no tokenizer.json or vocabulary to make one from."
            )
        backend = tokenizer.backend_tokenizer
        backend.no_padding()
        backend.no_truncation()
        return backend, add_emoji(backend, tokenizer.unk_token_id)

    @property
    def emoji_tokens(self) -> list[EmojiToken]:
        """The tokens that the stored weights have no embedding for."""
        return self._vocabulary[1]

    def tokenizer(
        self, max_tokens: int, context_tokens: int, cleaning: Sequence[CleaningStep] = ()
    ) -> PostTokenizer:
        backend, pad_id = self._vocabulary[0], self.config.pad_token_id or 0
        longest = min(max_tokens, self.max_tokens)
        return make_tokenizer(
            backend, self.family.markers(backend), pad_id, longest, context_tokens, cleaning
        )

    def keep(self, layers: int) -> None:
        """Let every later load() of this depth share one module, which its users must then not change."""
        self._kept[layers] = self.load(layers)

    def load(self, layers: int) -> Any:
        if layers in self._kept:
            return self._kept[layers]
        options = {"num_hidden_layers": layers, "dtype": torch.float32, "attn_implementation": "sdpa"}
        options |= self.family.loading_options(layers)
        module, report = self._fetch(transformers.AutoModel, output_loading_info=True, **options)
        if missing := sorted(key for key in report["missing_keys"] if "final_norm" not in key):
            raise ManyviewsError(f"The encoder {self.source} lacks weights such as {missing[0]}.")
        self.family.adapt(module)
        embed_emoji(module, self.emoji_tokens)
        return module.eval()


class SavedEncoder(Encoder):
    """A folder that training wrote. It has no tokenizer, and its embeddings already cover the run's."""

    @property
    def emoji_tokens(self) -> list[EmojiToken]:
        return []


def pool(
    module: Any, ids: torch.Tensor, mask: torch.Tensor, taps: Sequence[Tap], spec: Preprocessing
) -> torch.Tensor:
    """Features shaped (posts, taps, width)."""
    separator = ids == spec.end_ids[0]
    second = (separator.cumsum(1) - separator.long()) > 0  # after the first separator
    first = (mask.cumsum(1) == 1) & mask.bool()
    words = mask.bool() & ~separator & ~first
    reply, context = words & ~second, words & second
    # Without a context the reply stands in, since zeros would be far from anything that the heads saw.
    context = torch.where(context.any(1, keepdim=True), context, reply)
    spans = {"reply": reply, "context": context, "all": mask.bool(), "first": first}
    segments = {}
    if family_of(module.config).has_segments:
        segments["token_type_ids"] = second.long() * spec.context_type_id
    states = module(input_ids=ids, attention_mask=mask, output_hidden_states=True, **segments).hidden_states
    weights = {span: (on / on.sum(1, keepdim=True).clamp(min=1))[:, None] for span, on in spans.items()}
    with torch.autocast(ids.device.type, enabled=False):
        return torch.cat([weights[tap.span] @ states[tap.layer].float() for tap in taps], dim=1)


def embed(
    module: Any, sequences: Sequences, taps: Sequence[Tap], spec: Preprocessing, device: torch.device
) -> Array:
    """pool() over any number of posts."""
    features = np.zeros((len(sequences), len(taps), module.config.hidden_size), np.float32)
    module.to(device)

    def fill(batch: tuple[Array, int]) -> None:
        ids, mask = (torch.from_numpy(part).to(device) for part in sequences.padded(*batch, spec.pad_id))
        with torch.inference_mode():
            features[batch[0]] = pool(module, ids, mask, taps, spec).cpu().numpy()

    on_cpu = device.type == "cpu"
    budget, length_step = (_CPU_TOKEN_BUDGET, 1) if on_cpu else (_GPU_TOKEN_BUDGET, 8)
    batches = list(plan_batches(sequences.lengths, budget, length_step))
    # A batch per core beats all cores on one batch, and gives the same bits on any number of cores.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        fill((np.zeros(1, np.int64), 1))  # transformers installs its hooks on the first call
        with ThreadPoolExecutor(usable_cores() if on_cpu else 1) as workers:
            list(workers.map(fill, batches))
    finally:
        torch.set_num_threads(threads)
    return features
