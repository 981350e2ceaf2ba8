"""Posts in, score columns out."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import polars as pl

from manyviews_score.arrays import Array
from manyviews_score.errors import ManyviewsError, log
from manyviews_score.format.aggregation import Verdicts, narrow, with_threshold
from manyviews_score.format.bundle import Bundle
from manyviews_score.format.naming import choose_perspectives, score_columns
from manyviews_score.format.passages import Sequences, combine, post_strangeness
from manyviews_score.format.text_tables import NO_BETTER_THAN_CHANCE
from manyviews_score.io.columns import as_text, check_no_clash, post_columns, posts_frame, root_column
from manyviews_score.io.nested import as_frame, frame_with_nested
from manyviews_score.options import (
    DEFAULT_BUNDLE,
    DataFrameLike,
    Names,
    PostColumns,
    PrecisionChoice,
    Rule,
    ScorerOptions,
    checks_keywords,
    options_from,
)
from manyviews_score.runtime.devices import CPU, resolve_devices
from manyviews_score.runtime.evidence import EVIDENCE, EVIDENCE_TYPE, Explainer, Flagged, evidence_column
from manyviews_score.runtime.precisions import start_engine
from manyviews_score.runtime.repeats import Repeats
from manyviews_score.runtime.windows import slices_within_memory, window_plan
from manyviews_score.threads import ordered_map

DECIDER, NULL_CONTEXT = "decider", "null_context"  # for summaries; users never see these columns
_STATUSES = pl.Series("status", ["ok", "truncated", "empty", "unfamiliar"])
_OK, _TRUNCATED, _EMPTY, _UNFAMILIAR = range(len(_STATUSES))
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Inference:
    """A model's output for some posts. The score columns and `evaluate` are both made from it."""

    verdicts: Verdicts  # of the chosen perspectives. Their probabilities are NaN for an empty post
    status: Array  # (posts,), an index into _STATUSES
    strongest_passage: Array  # (posts,), its number within the post
    raw_scores: Array | None  # (posts, perspectives, labels) before calibration, if they were asked for

    @property
    def is_unfamiliar(self) -> Array:
        return self.status == _UNFAMILIAR

    @property
    def has_prediction(self) -> Array:
        return (self.status == _OK) | (self.status == _TRUNCATED)


def _text_series(name: str, values: Iterable[str | None]) -> pl.Series:
    if isinstance(values, pl.Series):
        return values.alias(name)
    texts: list[str | None] = []
    for value in [values] if isinstance(values, str) else values:
        if value is None or value != value:  # pandas marks missing text with NaN
            texts.append(None)
        elif isinstance(value, str):
            texts.append(_LONE_SURROGATE.sub("\ufffd", value))
        else:
            raise ManyviewsError(f"Each {name} must be a string or None, not {type(value).__name__}.")
    return pl.Series(name, texts, dtype=pl.String)


def _take(values: pl.Series, indices: Array) -> pl.Series:
    # A slice is far cheaper than a gather, which shows in the latency of a single post.
    return values.slice(int(indices[0]), 1) if len(indices) == 1 else values[indices]


def _float_columns(matrix: Array, names: Sequence[str]) -> list[pl.Series]:
    """A matrix's columns, with null for NaN. They are slices of one Series, since each new one is slow."""
    rows = len(matrix)
    values = pl.Series(matrix.astype(np.float32, copy=False).ravel(order="F"), nan_to_null=True)
    return [values.slice(column * rows, rows).alias(name) for column, name in enumerate(names)]


class Scorer:
    """Loads a bundle once and scores any number of posts. Safe to call from several threads.

    Args:
        bundle: The bundle's folder, or what `export` returned.
        cores: How many CPU cores to use. By default, all that the process may.
        device: "auto" (the default), "cpu", "cuda" for every GPU, or a list like "cuda:0,cuda:1".
        precision: "fp32", "fp16", "int8", or "auto" (the default) for the fastest that passes here.
        aggregation: "sum-confidence", "max-confidence", "majority" or "stacking", in place of the bundle's.
        perspectives: Use only the perspectives with these names, values or traits.
        threshold: The cut on `probability`, in place of the bundle's.
        explain: Add the column `evidence`: the words that most raised a flagged post's score.
        deduplicate: Whether a repeated post is scored once. True by default.

    Raises:
        ManyviewsError: The bundle is missing or damaged, an option does not fit it, or the device cannot run.
    """

    @checks_keywords()
    def __init__(
        self,
        bundle: Bundle | str | Path = DEFAULT_BUNDLE,
        *,
        cores: int | None = None,
        device: str = ScorerOptions.device,
        precision: PrecisionChoice = ScorerOptions.precision,
        aggregation: Rule | None = ScorerOptions.aggregation,
        perspectives: Names | None = ScorerOptions.perspectives,
        threshold: float | None = ScorerOptions.threshold,
        explain: bool = ScorerOptions.explain,
        deduplicate: bool = ScorerOptions.deduplicate,
    ) -> None:
        options = options_from(ScorerOptions, locals())
        self.bundle = bundle if isinstance(bundle, Bundle) else Bundle(bundle)
        self.manifest = manifest = self.bundle.manifest
        self.rule = options.aggregation or manifest.default_rule
        self.chosen = choose_perspectives(manifest, options.perspectives)
        self.perspectives = [manifest.perspectives[index].name for index in self.chosen]
        if self.rule == "stacking" and len(self.chosen) < len(manifest.perspectives):
            raise ManyviewsError("Stacking weighs all perspectives together, so it cannot use a subset.")
        has_threshold = len(manifest.labels) == 2 and self.rule == "sum-confidence"
        if options.threshold is not None and not (0 < options.threshold < 1 and has_threshold):
            raise ManyviewsError("A threshold lies in (0, 1), and needs two classes and sum-confidence.")

        self.devices = resolve_devices(options.device)
        self.tokenizer = self.bundle.tokenizer()
        self.precision, self.engine = start_engine(
            self.bundle, self.tokenizer, self.devices, options.precision, cores
        )
        self.plan = window_plan(manifest, self.devices, cores)
        self._may_spread = self.devices == [CPU]
        self._deduplicate = options.deduplicate

        self.decision = narrow(manifest.precisions[self.precision].decision, self.chosen)
        if options.threshold is not None:
            self.decision = with_threshold(self.decision, options.threshold)

        self.columns = score_columns(manifest.labels, self.perspectives, self.decision.ordinal)
        self._figure_columns = self.columns[1:-1]
        self._labels_and_null = pl.Series("prediction", [*manifest.labels, None])
        figure_types: dict[str, Any] = dict.fromkeys(self._figure_columns, pl.Float32)
        self.schema = pl.Schema(
            {"prediction": self._labels_and_null.dtype, **figure_types, "status": pl.String}
        )
        self._usual_label, self._explain = manifest.usual_label, options.explain
        self._explainer = Explainer(self.tokenizer, self._probability, self.decision, self._usual_label)
        if options.explain:
            self.columns.append(EVIDENCE)
            self.schema[EVIDENCE] = EVIDENCE_TYPE
        # One record per post, which is the form that Repeats stores.
        shape = len(self.chosen), len(manifest.labels)
        record_fields = [("probabilities", np.float32, shape), ("status", np.int32), ("passage", np.int32)]
        self._record = np.dtype(record_fields)
        self._record_with_scores = np.dtype([*record_fields, ("scores", np.float32, shape)])
        if manifest.provenance.example:
            log.warning("This bundle was trained on the bundled synthetic example. For real use, train one.")
        if manifest.beats_chance is False:
            log.warning(NO_BETTER_THAN_CHANCE)

    def __repr__(self) -> str:
        return f"Scorer({str(self.bundle.folder)!r}, {self.precision} on {','.join(self.devices)})"

    @property
    def threshold(self) -> float | None:
        """The cut on `probability`, where the rule has one."""
        return self.decision.threshold if self.rule == "sum-confidence" else None

    @checks_keywords()
    def score(
        self,
        posts: Iterable[str | None] | DataFrameLike,
        context: Iterable[str | None] | None = None,
        *,
        text_column: str = PostColumns.text,
        context_column: str = PostColumns.context,
        no_context: bool = PostColumns.no_context,
        prefix: str = "",
    ) -> Any:
        """Score posts.

        Args:
            posts: Texts, or a Polars frame, LazyFrame or pandas frame with a column of them.
            context: The message that each post answers, unless the frame holds it.
            text_column: The frame's column of posts, or a dotted path into one.
            context_column: The frame's column of contexts.
            no_context: Score without context, although the model reads it.
            prefix: Put before the name of each score column.

        Returns:
            A row per post, in order: its input columns, then those named in `self.columns`. A LazyFrame
            stays lazy, a pandas frame keeps its index, and anything else gives a Polars frame.

        Raises:
            ManyviewsError: A column is missing, is not text, or has the name of a score column.
        """
        wanted = PostColumns(text_column, context_column, no_context)
        if isinstance(posts, pl.LazyFrame):
            if context is not None:
                raise ManyviewsError("A LazyFrame holds its own contexts: name them with context_column.")
            score_batch = partial(self._score_frame, context=None, wanted=wanted, prefix=prefix)
            schema = score_batch(pl.DataFrame(schema=posts.collect_schema())).schema
            return posts.map_batches(score_batch, schema=schema, streamable=True)
        if hasattr(posts, "iloc") and hasattr(posts, "columns"):
            return self._score_pandas(posts, context, wanted, prefix)
        if isinstance(posts, dict) or hasattr(posts, "columns"):
            return self._score_frame(pl.DataFrame(cast(Any, posts)), context, wanted, prefix)
        return self._score_frame(_text_series(text_column, posts).to_frame(), context, wanted, prefix)

    def _score_pandas(
        self, posts: Any, context: Iterable[str | None] | None, wanted: PostColumns, prefix: str
    ) -> Any:
        """Only the posts' columns are converted, since Arrow may be unable to hold the others."""
        check_no_clash(list(posts.columns), [prefix + name for name in self.columns])
        if root_column(list(map(str, posts.columns)), wanted.text):
            frame = as_frame(posts, [wanted.text, wanted.context])
        else:
            frame = as_frame(posts.iloc[:0])  # so that the error can list every column
        scores = self._score_frame(frame, context, wanted, prefix).drop(frame.columns).to_arrow()
        return posts.assign(**{name: scores[name].to_pandas().array for name in scores.column_names})

    def _score_frame(
        self, frame: pl.DataFrame, context: Iterable[str | None] | None, wanted: PostColumns, prefix: str
    ) -> pl.DataFrame:
        if context is not None:
            contexts = _text_series(wanted.context, context)
            if len(contexts) != len(frame):
                raise ManyviewsError(f"There are {len(frame)} posts but {len(contexts)} contexts.")
            if wanted.context in frame.columns:
                raise ManyviewsError("The context is given twice: as an argument and as a column.")
            frame = frame.hstack([contexts])
        flattened = frame_with_nested(frame, [wanted.text, wanted.context])
        names = post_columns(flattened.columns, wanted, self.manifest.preprocessing.reads_context)
        posts = [as_text(flattened[name]) for name in names]
        check_no_clash(frame.columns, [prefix + name for name in self.columns])
        if len(frame) == 1:  # windows and the table of repeats would cost more than a small model does
            self._spread_lone_posts()
            scores = self._score_columns(posts, self._inference(self._run_graph(posts)))
        else:
            scores = self._score_in_windows(posts_frame(posts))
        if prefix:
            scores = [column.alias(prefix + column.name) for column in scores]
        return frame.hstack(scores)

    def _score_in_windows(self, posts: pl.DataFrame) -> list[pl.Series]:
        repeats = self.repeats(len(posts))

        def score(window: pl.DataFrame) -> pl.DataFrame:
            return pl.DataFrame(self._score_columns(window.get_columns(), self.infer(window, repeats)))

        if len(posts) <= self.plan.rows:
            return score(posts).get_columns()
        windows = posts.iter_slices(self.plan.rows)
        return pl.concat(ordered_map(score, windows, self.plan.in_flight)).get_columns()

    def _spread_lone_posts(self) -> None:
        """Let a single post use several cores. This loads the weights again, so it waits for such a call."""
        if self._may_spread:
            self._may_spread = False
            # If the bundle has been replaced on disk, its checksum fails, and the loaded graph still serves.
            with suppress(ManyviewsError, OSError):
                self.engine.spread_lone_batches(self.bundle.graph(self.precision))

    def repeats(self, most_posts: int | None = None, *, raw_scores: bool = False) -> Repeats | None:
        """A cache for the windows of one job, so that a repeated post is scored once. None if that is off."""
        record = self._record_with_scores if raw_scores else self._record
        return Repeats(record, most_posts) if self._deduplicate else None

    def infer(
        self, posts: pl.DataFrame, repeats: Repeats | None = None, *, raw_scores: bool = False
    ) -> Inference:
        """Run the model on a frame of `text` and, optionally, `context`, in that order.

        `raw_scores` adds the scores before calibration, and must be what `repeats` was made with.
        """
        run_graph = partial(self._run_graph, raw_scores=raw_scores)
        records = repeats.results(posts, run_graph) if repeats else run_graph(posts)
        return self._inference(records)

    def score_window(self, posts: pl.DataFrame, repeats: Repeats | None = None) -> pl.DataFrame:
        """The score columns, then DECIDER and NULL_CONTEXT, for a frame such as `infer` takes."""
        inference = self.infer(posts, repeats)
        decider = pl.Series(DECIDER, inference.verdicts.decider)
        if not inference.has_prediction.all():
            decider = decider.scatter(np.flatnonzero(~inference.has_prediction), None)
        if posts.width > 1:
            null_context = posts["context"].is_null().alias(NULL_CONTEXT)
        else:
            null_context = pl.Series(NULL_CONTEXT, np.zeros(len(posts), bool))
        return pl.DataFrame([*self._score_columns(posts.get_columns(), inference), decider, null_context])

    def _run_graph(self, posts: Iterable[pl.Series], raw_scores: bool = False) -> Array:
        """A record per post, from a column of texts and, optionally, one of contexts."""
        columns = list(posts)
        slices = slices_within_memory(columns[0], self.manifest)
        if len(slices) == 1:
            return self._records(columns, raw_scores)
        return np.concatenate(
            [self._records([each[rows] for each in columns], raw_scores) for rows in slices]
        )

    def _records(self, columns: Sequence[pl.Series], raw_scores: bool) -> Array:
        posts = self.tokenizer.encode(*columns)
        limit, combination = self.manifest.strangeness_limit, self.manifest.combination
        names = ["probabilities", *["scores"] * raw_scores, *["strangeness"] * (limit is not None)]
        outputs = dict(zip(names, self.engine.run(posts.passages, names), strict=True))
        if not np.isfinite(outputs["probabilities"][posts.passages.lengths > 0]).all():
            raise ManyviewsError(
                f"The {self.precision} graph overflowed on this input. Use --precision fp32."
            )

        records = np.empty(len(posts), self._record_with_scores if raw_scores else self._record)
        # All perspectives choose the passage, so that leaving some out does not change the others' scores.
        probabilities, strongest = combine(
            outputs["probabilities"], posts.counts, combination, self._usual_label
        )
        records["probabilities"], records["passage"] = probabilities[:, self.chosen], strongest
        if raw_scores:
            scores = outputs["scores"][:, self.chosen]
            takes_mean = combination is not None and combination.method == "mean"
            records["scores"] = posts.mean(scores) if takes_mean else scores[posts.firsts + strongest]
        status = np.where(posts.truncated, _TRUNCATED, _OK)
        if limit is not None:
            status[post_strangeness(outputs["strangeness"], posts) > limit] = _UNFAMILIAR
        status[posts.is_empty] = _EMPTY
        records["status"] = status
        return records

    def _inference(self, records: Array) -> Inference:
        verdicts = Verdicts(np.ascontiguousarray(records["probabilities"]), self.decision)
        raw_scores = records["scores"] if records.dtype == self._record_with_scores else None
        return Inference(verdicts, records["status"], records["passage"], raw_scores)

    def _score_columns(self, posts: Sequence[pl.Series], inference: Inference) -> list[pl.Series]:
        """The columns named in `self.columns`. An unfamiliar post has figures but no prediction."""
        null_label = len(self.manifest.labels)
        labels = np.where(inference.has_prediction, inference.verdicts.labels(self.rule), null_label)
        figures = _float_columns(self._figures(inference.verdicts), self._figure_columns)
        columns = [_take(self._labels_and_null, labels), *figures, _take(_STATUSES, inference.status)]
        return [*columns, self.evidence(posts, inference)] if self._explain else columns

    def _probability(self, sequences: Sequences) -> Array:
        return Verdicts(self.engine.probabilities(sequences)[:, self.chosen], self.decision).probability

    def evidence(self, posts: Sequence[pl.Series], inference: Inference) -> pl.Series:
        """The `evidence` column, from the columns that `infer` was given and what it returned."""
        labels = inference.verdicts.labels(self.rule)
        rows = np.flatnonzero(inference.has_prediction & (labels != self._usual_label))
        contexts = posts[1].gather(rows) if len(posts) > 1 else [None] * len(rows)
        passages = inference.strongest_passage[rows].tolist()
        flagged = list(map(Flagged, posts[0].gather(rows), contexts, labels[rows].tolist(), passages))
        return evidence_column(self._explainer.explain(flagged), rows, len(labels))

    def _figures(self, verdicts: Verdicts) -> Array:
        """(posts, columns): the columns between `prediction` and `status`."""
        # (posts, 1 + perspectives, labels), with the overall probability first.
        probabilities = np.concatenate([verdicts.probability[:, None], verdicts.probabilities], axis=1)
        if len(self.manifest.labels) == 2:
            probabilities = probabilities[..., 1:]  # only the positive label has a column
        posts, sources, labels = probabilities.shape
        figures = [probabilities.reshape(posts, sources * labels)]
        if self.decision.ordinal:
            expected_ratings = verdicts.probabilities @ self.manifest.ratings
            votes = [sum(self.manifest.perspectives[index].label_counts) for index in self.chosen]
            mean_rating = np.average(expected_ratings, axis=1, weights=np.array(votes, np.float32))
            figures += [mean_rating, expected_ratings]
        return np.column_stack([*figures, verdicts.disagreement])
