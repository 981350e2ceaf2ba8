"""Posts to token ids, the same way in training and in production."""

from collections.abc import Sequence
from copy import copy
from itertools import chain
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from tokenizers import Tokenizer

from manyviews_score.arrays import Array, gather_runs, starts_of
from manyviews_score.errors import ManyviewsError
from manyviews_score.format.cleaning import clean, clean_text, is_few
from manyviews_score.format.manifest import CleaningStep, Preprocessing
from manyviews_score.format.passages import EncodedPosts, Sequences, cut

Texts = pl.Series | list[str]

# Unicode's white space, as Polars strips it. A bare str.strip() would also take U+001C to U+001F.
_WHITE_SPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)
_MOST_KNOWN_WORDS, _LONGEST_KNOWN_WORD = 300_000, 64
# tokenizers 1 encodes through a compiled form. transformers still needs 0.x.
_COMPILES = hasattr(Tokenizer, "compile")


def _clipped(texts: pl.Series, limit: int, cleaning: Sequence[CleaningStep]) -> tuple[Texts, Array]:
    """Cleaned, stripped and cut to the limit in characters, and whether each was cut."""
    if is_few(texts):  # a Polars query costs as much as scoring a short post
        whole = [clean_text(text or "", cleaning).strip(_WHITE_SPACE) for text in texts.to_list()]
        is_cut = np.array([len(text) > limit for text in whole], bool)
        return [text[:limit].rstrip(_WHITE_SPACE) for text in whole], is_cut
    texts = clean(texts, cleaning).fill_null("").str.strip_chars()
    if texts.str.len_bytes().le(limit).all():
        return texts, np.zeros(len(texts), bool)
    return texts.str.head(limit).str.strip_chars_end(), (texts.str.len_chars() > limit).to_numpy()


def _words(texts: pl.Series) -> tuple[pa.Array, Array]:
    """The texts' words without a copy, each with the space before it, and where each text's words end."""
    whole = texts.rechunk().to_arrow(compat_level=pl.CompatLevel.oldest())
    _, offsets, content = whole.buffers()
    bounds = np.frombuffer(offsets, np.int64)[whole.offset :][: len(whole) + 1]
    signed = np.frombuffer(content, np.int8)[: bounds[-1]]
    # A cut falls only between a visible ASCII character and a space, where no tokenizer that we accept joins.
    cuts = np.zeros(len(signed) + 1, bool)
    cuts[1:-1] = (signed[1:] == ord(" ")) & (signed[:-1] > ord(" "))
    cuts[bounds], cuts[: bounds[0]] = True, False
    starts = np.flatnonzero(cuts)
    words = pa.Array.from_buffers(pa.large_string(), len(starts) - 1, [None, pa.py_buffer(starts), content])
    return words, np.searchsorted(starts, bounds)


def _join_runs(ids: Array, *parts: tuple[list[int], Array, Array, list[int]]) -> tuple[Array, Array]:
    """Assembles each post's ids from parts, and returns all ids end to end, and each post's length.

    A part is (opening markers, each post's start in `ids`, each post's length, closing markers). Where its
    length is 0, its markers are left out too.
    """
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
        self.definition, self.vocabulary_size = definition, self._tokenizer.get_vocab_size()
        self.preprocessing = preprocessing
        self._known: dict[str, bytes] = {}  # words' ids

    def changed(self, **preprocessing: object) -> "PostTokenizer":
        """A copy with other values for these fields of its preprocessing. It shares the vocabulary."""
        other = copy(self)
        other.preprocessing = self.preprocessing.model_copy(update=preprocessing)
        return other

    def encode(self, texts: pl.Series, contexts: pl.Series | None = None) -> EncodedPosts:
        """Each passage's token ids. Its text is kept first, and the context's start fills what is left."""
        spec = self.preprocessing
        cleaned, truncated = _clipped(texts, spec.chars_read, spec.cleaning)
        ids, text_lengths = self._tokenise_either(cleaned)
        context_lengths = np.zeros_like(text_lengths)
        if spec.reads_context and contexts is not None:
            limit = spec.max_chars * min(spec.context_tokens, spec.max_tokens) // spec.max_tokens
            context_ids, context_lengths = self._tokenise_either(_clipped(contexts, limit, spec.cleaning)[0])
            ids = np.concatenate([ids, context_ids])
        text_starts, context_starts = starts_of(np.append(text_lengths, context_lengths)).reshape(2, -1)
        if spec.cutting is None:
            truncated = truncated | (text_lengths > spec.text_room)

        counts, offsets, text_kept = cut(text_lengths, spec)
        room_left = spec.text_room - len(spec.context_start_ids + spec.context_end_ids) - text_kept
        context_room = room_left.clip(0, spec.context_tokens) * (text_kept > 0)
        context_kept = np.minimum(context_lengths.repeat(counts), context_room)
        text = spec.start_ids, text_starts.repeat(counts) + offsets, text_kept, spec.end_ids
        context = spec.context_start_ids, context_starts.repeat(counts), context_kept, spec.context_end_ids
        return EncodedPosts(Sequences(*_join_runs(ids, text, context)), counts, truncated)

    def _tokenise_either(self, texts: Texts) -> tuple[Array, Array]:
        if isinstance(texts, list):
            return self.tokenise(texts)
        if self.preprocessing.split_words:
            return self.tokenise_by_word(texts)
        return self.tokenise(texts.to_list())

    def tokenise(self, texts: Sequence[str]) -> tuple[Array, Array]:
        """All texts' ids end to end, and how many each has."""
        encode = self._tokenizer.encode_batch if _COMPILES else self._tokenizer.encode_batch_fast
        rows = [row.ids for row in encode(texts, add_special_tokens=False)]
        return np.fromiter(chain.from_iterable(rows), np.int32), np.fromiter(map(len, rows), np.int64)

    def _ids_of(self, words: list[str]) -> list[bytes]:
        """Each word's ids as packed int32. They are cached, since common words recur in every window."""
        known = self._known
        if len(known) >= _MOST_KNOWN_WORDS:
            known = self._known = {}  # a new dict, since other threads may be reading the old one
        new = [word for word in words if word not in known]
        ids, sizes = self.tokenise(new)
        packed, ends = ids.tobytes(), (ids.itemsize * np.cumsum(sizes)).tolist()
        fresh = {word: packed[start:end] for word, start, end in zip(new, [0, *ends], ends, strict=False)}
        known.update((word, word_ids) for word, word_ids in fresh.items() if len(word) <= _LONGEST_KNOWN_WORD)
        return [fresh[word] if word in fresh else known[word] for word in words]

    def tokenise_by_word(self, texts: pl.Series) -> tuple[Array, Array]:
        """The same as tokenise(), but each distinct word is tokenised once."""
        words, ends = _words(texts)
        coded = words.dictionary_encode()
        each = self._ids_of(coded.dictionary.to_pylist())
        ids, which = np.frombuffer(b"".join(each), np.int32), coded.indices.to_numpy()
        sizes = np.fromiter(map(len, each), np.int64, len(each)) // ids.itemsize
        word_sizes = sizes.take(which)
        lengths = np.diff(np.append(0, np.cumsum(word_sizes))[ends])
        return gather_runs(ids, starts_of(sizes).take(which), word_sizes), lengths
