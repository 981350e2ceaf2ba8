"""A token for each emoji that an encoder's vocabulary lacks, with an embedding made from its English name."""

import unicodedata
from itertools import chain
from typing import Any, NamedTuple

import emoji
import numpy as np
import torch
from tokenizers import AddedToken, Tokenizer
from torch.nn.functional import embedding_bag, normalize

from manyviews_score.arrays import starts_of

_KEYCAP = "\u20e3"
_SYMBOLS = range(0x2190, 0x2C00)  # arrows, boxes, hearts and ticks, which people use as they use emoji
# The rest comes from the unknown token, which is what the encoder saw of emoji in its pretraining.
_NAME_SHARE = 0.8


class EmojiToken(NamedTuple):
    id: int
    name_ids: list[int]
    unknown_id: int


def _is_flag(symbol: str) -> bool:
    return unicodedata.name(symbol[0], "").startswith("REGIONAL INDICATOR")


def emoji_names() -> dict[str, str]:
    """Symbols, emoji, skin tones and flags. Any other sequence is read as its parts."""
    names = {_KEYCAP: "keycap"}
    for symbol in map(chr, _SYMBOLS):
        if unicodedata.category(symbol) == "So":
            names[symbol] = unicodedata.name(symbol).lower()
    for symbol, entry in emoji.EMOJI_DATA.items():
        if len(symbol) == 1 or _is_flag(symbol):
            names[symbol] = str(entry["en"]).strip(":").replace("_", " ")
    return dict(sorted(names.items()))


def add_emoji(tokenizer: Tokenizer, unknown_id: int | None) -> list[EmojiToken]:
    """Extends the tokenizer in place, and returns the tokens that need an embedding."""

    def ids_of(text: str) -> list[int]:
        return list(tokenizer.encode(text, add_special_tokens=False).ids)

    if unknown_id is None:
        return []
    # Between letters, since WordPiece makes a whole word unknown for one character that it cannot continue.
    unread = {symbol: name for symbol, name in emoji_names().items() if unknown_id in ids_of(f"a{symbol}a")}
    new = [symbol for symbol in unread if tokenizer.token_to_id(symbol) is None]
    tokenizer.add_tokens([AddedToken(symbol, lstrip=True, normalized=False) for symbol in unread])
    vocabulary = tokenizer.get_vocab()
    return [EmojiToken(vocabulary[symbol], ids_of(unread[symbol]), unknown_id) for symbol in new]


def embed_emoji(module: Any, tokens: list[EmojiToken]) -> None:
    """Gives the module's embedding table a row for each token."""
    if not tokens:
        return
    embedding = module.get_input_embeddings()
    old = embedding.weight.detach()
    table = old.new_zeros(max(len(old), 1 + max(token.id for token in tokens)), old.shape[1])
    table[: len(old)] = old
    ids, name_ids, unknown_ids = map(list, zip(*tokens, strict=True))
    name_starts = torch.from_numpy(starts_of(np.array(list(map(len, name_ids)))))
    names = embedding_bag(torch.tensor(list(chain(*name_ids))), old, name_starts, mode="mean")
    usual_norm = old.norm(dim=1).median()
    table[ids] = _NAME_SHARE * usual_norm * normalize(names, dim=1) + (1 - _NAME_SHARE) * old[unknown_ids]
    embedding.weight = torch.nn.Parameter(table)
    embedding.num_embeddings = module.config.vocab_size = len(table)
