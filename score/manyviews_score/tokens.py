"""Posts to token ids, the same way in training and in production."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain

import numpy as np
import polars as pl
from tokenizers import Tokenizer

from manyviews_score.arrays import Array, gather_runs, starts_of
from manyviews_score.errors import ManyviewsError
from manyviews_score.manifest import Preprocessing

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
        return [
            self.ids[start : start + n].tolist() for start, n in zip(self.starts, self.lengths, strict=True)
        ]


@cache
def _clipping(*limits: int) -> list[pl.Expr]:
    """Each column stripped and cut to its limit in characters, then whether the first was cut."""
    texts = [pl.nth(place).fill_null("").str.strip_chars() for place in range(len(limits))]
    cut = [text.str.head(limit).str.strip_chars_end() for text, limit in zip(texts, limits, strict=True)]
    return [*cut, (texts[0].str.len_chars() > limits[0]).alias("clipped")]


class PostTokenizer:
    def __init__(self, definition: str, preprocessing: Preprocessing) -> None:
        try:
            loaded = Tokenizer.from_str(definition)
            self._tokenizer = loaded.compile() if _COMPILES else loaded
        except Exception as error:  # tokenizers raises nothing narrower
            raise ManyviewsError(f"The tokenizer cannot be loaded: {error}") from error
        self.definition = definition
        self.preprocessing = preprocessing

    def encode(self, texts: pl.Series, contexts: pl.Series | None = None) -> Sequences:
        """The text has first claim on the token limit, and the start of the context gets what is left."""
        spec = self.preprocessing
        count = len(texts)
        limits, given = [spec.max_chars], [texts]
        if spec.context_tokens and contexts is not None:
            limits.append(spec.max_chars * min(spec.context_tokens, spec.max_tokens) // spec.max_tokens)
            given.append(contexts)
        # One query, because each costs as much as tokenising a short post.
        frame = pl.DataFrame([column.alias(str(place)) for place, column in enumerate(given)])
        *cut, clipped = frame.select_seq(_clipping(*limits)).get_columns()
        pieces = cut[0].append(cut[1]) if len(cut) > 1 else cut[0]
        by_word = spec.split_words and len(pieces) > _FEW_TEXTS and not _COMPILES
        ids, lengths = self.tokenise_by_word(pieces) if by_word else self.tokenise(pieces.to_list())
        lengths = np.concatenate([lengths, np.zeros(2 * count - len(lengths), np.int64)])

        markers = [spec.start_ids, spec.end_ids, spec.context_start_ids, spec.context_end_ids]
        marker_lengths = np.array([len(marker) for marker in markers])
        text = np.minimum(lengths[:count], spec.max_tokens - marker_lengths[:2].sum())
        room = np.clip(spec.max_tokens - marker_lengths.sum() - text, 0, spec.context_tokens)
        context = np.minimum(lengths[count:], room) * (text > 0)

        # Six runs per post: marker, text, marker, marker, context, marker.
        run_starts, run_lengths = np.empty((2, count, 6), np.int64)
        run_starts[:, [0, 2, 3, 5]] = len(ids) + starts_of(marker_lengths)
        run_starts[:, [1, 4]] = starts_of(lengths).reshape(2, count).T
        run_lengths[:, [0, 2]] = np.outer(text > 0, marker_lengths[:2])
        run_lengths[:, [3, 5]] = np.outer(context > 0, marker_lengths[2:])
        run_lengths[:, 1], run_lengths[:, 4] = text, context
        source = np.concatenate([ids, np.fromiter(chain(*markers), np.int32)])
        return Sequences(
            ids=gather_runs(source, run_starts.ravel(), run_lengths.ravel()),
            lengths=run_lengths.sum(axis=1),
            truncated=clipped.to_numpy() | (text < lengths[:count]),
        )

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
