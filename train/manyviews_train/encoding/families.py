"""Encoder families: all that differs between architectures before export."""

from typing import Any

import torch
from tokenizers import Tokenizer

from manyviews_score.errors import ManyviewsError
from manyviews_train.encoding.token_table import MODEL_TYPE
from manyviews_train.encoding.tokenizing import Markers


class Family:
    """A transformer whose posts start with one special token and end with another."""

    first_position = 0
    has_segments = False
    learns_positions = True

    def __init__(self, config: Any) -> None:
        self.config = config

    def why_unexportable(self) -> str | None:
        activation = getattr(self.config, "hidden_activation", None) or self.config.hidden_act
        if activation != "gelu" or getattr(self.config, "is_decoder", False):
            return "is not a plain GELU encoder"
        positions = getattr(self.config, "position_embedding_type", "absolute")
        return "uses relative positions" if self.learns_positions and positions != "absolute" else None

    def markers(self, tokenizer: Tokenizer) -> Markers:
        alone, pair = tokenizer.encode("a"), tokenizer.encode("a", "a")
        text = [at for at, sequence in enumerate(pair.sequence_ids) if sequence == 0]
        context = [at for at, sequence in enumerate(pair.sequence_ids) if sequence == 1]
        start, end = pair.ids[: text[0]], pair.ids[text[-1] + 1 : len(alone.ids)]
        context_start, context_end = pair.ids[len(alone.ids) : context[0]], pair.ids[context[-1] + 1 :]
        if len(start) != 1 or len(end) != 1 or set(context_start + context_end) != set(end):
            raise ManyviewsError("The encoder's tokenizer does not mark pairs as BERT or RoBERTa does.")
        return Markers(
            start, end, context_start, context_end, 1 if self.has_segments and pair.type_ids[-1] else 0
        )

    def loading_options(self, layers: int) -> dict[str, Any]:
        """What transformers needs, beside the count, to load only the first layers."""
        return {"add_pooling_layer": False}

    def adapt(self, module: Any) -> None:
        """Called on each module that has been loaded."""

    def feed_forwards(self) -> list[tuple[str, str]]:
        """The names of each pair of linear layers that pruning may narrow."""
        layers = (f"encoder.layer.{number}" for number in range(self.config.num_hidden_layers))
        return [(f"{layer}.intermediate.dense", f"{layer}.output.dense") for layer in layers]


class Bert(Family):
    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.has_segments = config.type_vocab_size > 1


class Roberta(Family):
    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.first_position = config.pad_token_id + 1


class ModernBert(Family):
    learns_positions = False  # they are rotary, whatever its config calls them

    def loading_options(self, layers: int) -> dict[str, Any]:
        return {"layer_types": self.config.layer_types[:layers]}

    def adapt(self, module: Any) -> None:
        module.final_norm = torch.nn.Identity()  # so that a layer's states do not depend on where we cut

    def feed_forwards(self) -> list[tuple[str, str]]:
        return []  # they are gated


class TokenTableFamily(Family):
    """A token table. Its tokenizer is that of the encoder whose vocabulary it was fitted on."""

    def why_unexportable(self) -> str | None:
        return None

    def loading_options(self, layers: int) -> dict[str, Any]:
        return {}


FAMILIES: dict[str, type[Family]] = {
    "roberta": Roberta,
    "xlm-roberta": Roberta,
    "camembert": Roberta,
    "bert": Bert,
    "modernbert": ModernBert,
    MODEL_TYPE: TokenTableFamily,
}


def family_of(config: Any) -> Family:
    return FAMILIES[config.model_type](config)
