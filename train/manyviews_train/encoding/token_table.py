"""An encoder without a transformer: a row of scores for each token, and for each hashed pair of tokens."""

from typing import Any

import numpy as np
import torch
import transformers
from transformers.modeling_outputs import BaseModelOutput

from manyviews_score.arrays import Array
from manyviews_train.encoding.setting import Tap

MODEL_TYPE = "token-table"
TABLE_TAPS = (Tap(1, "all"),)
_PAIR_SLOTS = 2**18


def pair_offsets(vocabulary: int) -> Array:
    """(vocabulary,): the hash of a pair of tokens is its first token's offset plus its second's id.

    A lookup and a sum give the same row in every runtime, whereas a multiplying hash could overflow.
    """
    return vocabulary + np.random.default_rng(0).integers(_PAIR_SLOTS, size=vocabulary)


def table_rows(vocabulary: int) -> int:
    """A row for each token, and then one for each sum of an offset and an id."""
    return 2 * vocabulary + _PAIR_SLOTS


class TokenTableConfig(transformers.PreTrainedConfig):  # type: ignore[misc]
    model_type = MODEL_TYPE

    def __init__(self, vocab_size: int = 1, hidden_size: int = 2, **others: Any) -> None:
        shape = {"num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 0}
        super().__init__(**shape | others, vocab_size=vocab_size, hidden_size=hidden_size)


class TokenTable(transformers.PreTrainedModel):  # type: ignore[misc]
    """A linear model of unigrams and hashed bigrams, with the interface of a one-layer transformer.

    A post's score is the sum of its rows divided by √length. Callers pool by the mean over the tokens, so the
    last hidden state is multiplied by √length.
    """

    config_class = TokenTableConfig
    _supports_sdpa = True

    def __init__(self, config: TokenTableConfig) -> None:
        super().__init__(config)
        self.rows = torch.nn.Embedding(table_rows(config.vocab_size), config.hidden_size)
        self.register_buffer("offsets", torch.from_numpy(pair_offsets(config.vocab_size)))
        self.post_init()

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor, **_: Any) -> Any:
        """The inputs are (posts, length), and the hidden states (posts, length, hidden size)."""
        previous_ids = torch.cat([input_ids[:, :1], input_ids[:, :-1]], dim=1)  # the first pairs with itself
        rows = self.rows(input_ids) + self.rows(self.offsets[previous_ids] + input_ids)
        root_length = attention_mask.sum(1).sqrt()[:, None, None]
        return BaseModelOutput(hidden_states=(rows, rows * root_length))


transformers.AutoConfig.register(MODEL_TYPE, TokenTableConfig)
transformers.AutoModel.register(TokenTableConfig, TokenTable)
