"""Posts to token ids, the same way in training and in production."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain
from typing import Any

import numpy as np
import polars as pl
from tokenizers import Tokenizer

from manyviews_score.arrays import Array, gather_runs, starts_of
from manyviews_score.errors import ManyviewsError
from manyviews_score.format.cleaning import clean
from manyviews_score.format.manifest import Preprocessing

# A cut falls only between a visible character and a space, where no tokenizer that we accept joins.
_WORD = r"\s*\S+(?:[^\S ]\s*\S+)*"
_WORDS_PER_CALL = 2048
_FEW_TEXTS = 64
# tokenizers 1 encodes through a compiled form, which beats going word by word. transformers still needs 0.x.
_COMPILES = hasattr(Tokenizer, "compile")


@dataclass(frozen=True)
class Sequences:
    """Token ids of many posts, end to end. A post without text has length 0."""

    ids: Array
    lengths: Array
    truncated: Array

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def starts(self) -> Array:
        return starts_of(self.lengths)

    def take(self, rows: Array) -> "Sequences":
        lengths = self.lengths[rows]
        return Sequences(gather_runs(self.ids, self.starts[rows], lengths), lengths, self.truncated[rows])

    def padded(self, rows: Array, width: int, pad_id: int) -> tuple[Array, Array]:
        """The rows as an int64 matrix, and its attention mask."""
        columns = np.arange(width)
        ids = self.ids.take(self.starts[rows, None] + columns, mode="clip").astype(np.int64)
        mask = columns < self.lengths[rows, None]
        ids[~mask] = pad_id
        return ids, mask.astype(np.int64)

    def to_lists(self) -> list[list[int]]:
        return [row.tolist() for row in self.rows()]

    def rows(self) -> list[Array]:
        return np.split(self.ids, self.starts[1:]) if len(self) else []


@cache
def _clipping(*limits: int) -> list[pl.Expr]:
    """Each column stripped and cut to its limit in characters, then whether the first was cut."""
    texts = [pl.nth(place).fill_null("").str.strip_chars() for place in range(len(limits))]
    cut = [text.str.head(limit).str.strip_chars_end() for text, limit in zip(texts, limits, strict=True)]
    return [*cut, (texts[0].str.len_chars() > limits[0]).alias("clipped")]


def _join_runs(ids: Array, *parts: tuple[list[int], Array, Array, list[int]]) -> tuple[Array, Array]:
    """Ids and lengths of posts made of parts. A part is a run of `ids` between two markers, or nothing."""
    markers: list[int] = []
    starts, lengths = [], []
    for opening, run_starts, run_lengths, closing in parts:
        opening_start, present = np.full_like(run_starts, len(ids) + len(markers)), run_lengths > 0
        markers += opening + closing
        starts += [opening_start, run_starts, opening_start + len(opening)]
        lengths += [present * len(opening), run_lengths, present * len(closing)]
    source = np.concatenate([ids, np.array(markers, ids.dtype)])
    return gather_runs(source, np.ravel(starts, "F"), np.ravel(lengths, "F")), np.sum(lengths, axis=0)


class PostTokenizer:
    def __init__(self, definition: str, preprocessing: Preprocessing) -> None:
        try:
            loaded: Any = Tokenizer.from_str(definition)
            self._tokenizer = loaded.compile() if _COMPILES else loaded
        except Exception as error:  # tokenizers raises nothing narrower
            raise ManyviewsError(f"The tokenizer cannot be loaded: {error}") from error
        self.definition = definition
        self.preprocessing = preprocessing

    def encode(self, texts: pl.Series, contexts: pl.Series | None = None) -> Sequences:
        """The text has first claim on the token limit, and the start of the context gets what is left."""
        spec, count = self.preprocessing, len(texts)
        limits, given = [spec.max_chars], {"text": texts}
        if spec.reads_context and contexts is not None:
            limits.append(spec.max_chars * min(spec.context_tokens, spec.max_tokens) // spec.max_tokens)
            given["context"] = contexts
        given = {name: clean(column, spec.cleaning) for name, column in given.items()}
        # One query, because each costs as much as tokenising a short post.
        cut = pl.DataFrame(given).select_seq(_clipping(*limits))
        pieces = cut["text"].append(cut["context"]) if "context" in given else cut["text"]
        by_word = spec.split_words and len(pieces) > _FEW_TEXTS and not _COMPILES
        ids, lengths = self.tokenise_by_word(pieces) if by_word else self.tokenise(pieces.to_list())
        lengths = np.concatenate([lengths, np.zeros(2 * count - len(lengths), np.int64)])
        text_lengths, context_lengths = lengths.reshape(2, count)
        text_starts, context_starts = starts_of(lengths).reshape(2, count)

        room = spec.max_tokens - len(spec.start_ids + spec.end_ids)
        text_kept = np.minimum(text_lengths, room)
        room_left = room - len(spec.context_start_ids + spec.context_end_ids) - text_kept
        context_kept = np.minimum(context_lengths, room_left.clip(0, spec.context_tokens)) * (text_kept > 0)
        text = spec.start_ids, text_starts, text_kept, spec.end_ids
        context = spec.context_start_ids, context_starts, context_kept, spec.context_end_ids
        joined = _join_runs(ids, text, context)
        return Sequences(*joined, truncated=cut["clipped"].to_numpy() | (text_kept < text_lengths))

    def tokenise(self, texts: Sequence[str]) -> tuple[Array, Array]:
        """All texts' ids end to end, and how many each has."""
        encode = self._tokenizer.encode_batch if _COMPILES else self._tokenizer.encode_batch_fast
        rows = [row.ids for row in encode(texts, add_special_tokens=False)]
        return np.fromiter(chain.from_iterable(rows), np.int32), np.fromiter(map(len, rows), np.int64)

    def tokenise_by_word(self, texts: pl.Series) -> tuple[Array, Array]:
        """The same as tokenise(), but each distinct word is tokenised once and no row becomes an object."""
        rows = texts.str.extract_all(_WORD).to_arrow()
        words = rows.flatten().dictionary_encode()
        distinct = words.dictionary.to_pylist()
        chunks = [distinct[at : at + _WORDS_PER_CALL] for at in range(0, len(distinct), _WORDS_PER_CALL)]
        encodings = self._tokenizer.encode_batch(chunks, is_pretokenized=True, add_special_tokens=False)
        ids = np.fromiter(chain.from_iterable(encoding.ids for encoding in encodings), np.int32)
        sizes = np.zeros(len(distinct), np.int64)
        for number, encoding in enumerate(encodings):
            counts = np.bincount(np.array(encoding.word_ids, np.int64))
            sizes[number * _WORDS_PER_CALL :][: len(counts)] = counts
        which = words.indices.to_numpy()
        word_sizes = sizes.take(which)
        offsets = rows.offsets.to_numpy()
        ends = np.concatenate([[0], np.cumsum(word_sizes)])[offsets - offsets[0]]
        return gather_runs(ids, starts_of(sizes).take(which), word_sizes), np.diff(ends)
