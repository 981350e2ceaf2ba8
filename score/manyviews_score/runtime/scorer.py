"""Posts in, score columns out."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, cast

import numpy as np
import polars as pl

from manyviews_score.arrays import Array
from manyviews_score.errors import PICK_QUESTIONS, ManyviewsError, log, naming_question
from manyviews_score.format.aggregation import Verdicts
from manyviews_score.format.bundle import Bundle
from manyviews_score.format.naming import numbered, select
from manyviews_score.format.passages import Sequences, combine, post_strangeness
from manyviews_score.format.text_tables import chance_warning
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
from manyviews_score.runtime.evidence import EVIDENCE, EVIDENCE_TYPE, Explainer, Flag, Site, evidence_column
from manyviews_score.runtime.precisions import start_engine
from manyviews_score.runtime.questions import (
    EMPTY,
    OK,
    STATUSES,
    TRUNCATED,
    UNFAMILIAR,
    Inference,
    QuestionScorer,
    check_options,
    in_fastest_order,
    take,
)
from manyviews_score.runtime.repeats import Repeats
from manyviews_score.runtime.windows import slices_within_memory, window_plan
from manyviews_score.threads import ordered_map

NULL_CONTEXT = "null_context"  # for summaries; users never see this column
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")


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


class Scorer:
    """Loads a bundle once and scores any number of posts. Safe to call from several threads.

    Args:
        bundle: The bundle's folder, or what `export` returned.
        cores: How many CPU cores to use. By default, all that the process may.
        device: "auto" (the default), "cpu", "cuda" for every GPU, or a list like "cuda:0,cuda:1".
        precision: "fp32", "fp16", "int8", or "auto" (the default) for the fastest that passes here.
        aggregation: "sum-confidence", "max-confidence", "majority" or "stacking", in place of the bundle's.
        questions: Of a bundle's several questions, score only those with these names.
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
        questions: Names | None = ScorerOptions.questions,
        perspectives: Names | None = ScorerOptions.perspectives,
        threshold: float | None = ScorerOptions.threshold,
        explain: bool = ScorerOptions.explain,
        deduplicate: bool = ScorerOptions.deduplicate,
    ) -> None:
        options = options_from(ScorerOptions, locals())
        self.bundle = bundle if isinstance(bundle, Bundle) else Bundle(bundle)
        self.manifest = manifest = self.bundle.manifest
        self.rule = options.aggregation or manifest.default_rule
        selected = select(manifest, options.questions, options.perspectives)
        for each in selected:
            with naming_question(each.description.name, manifest.has_several_questions, PICK_QUESTIONS):
                check_options(each, self.rule, options.threshold)

        self.devices = resolve_devices(options.device)
        self.tokenizer = self.bundle.tokenizer()
        self.precision, self.engine = start_engine(
            self.bundle, self.tokenizer, self.devices, options.precision, cores
        )
        self.plan = window_plan(manifest, self.devices, cores)
        self._may_spread = self.devices == [CPU]
        self._deduplicate = options.deduplicate

        decisions = manifest.decisions(self.precision)
        self.questions = [
            QuestionScorer(each, decisions[each.number], self.rule, options.threshold) for each in selected
        ]
        self.schema = pl.Schema([item for each in self.questions for item in each.schema.items()])
        self.schema[STATUSES.name] = pl.String
        self._explain = options.explain
        self._explainer = Explainer(self.tokenizer, self._probability, self.questions)
        if options.explain:
            self.schema.update({each.prefix + EVIDENCE: EVIDENCE_TYPE for each in self.questions})
        self.columns = list(self.schema)

        self._probability_names, self._score_names = (
            [numbered(stem, len(manifest.questions))[each.number] for each in selected]
            for stem in ("probabilities", "scores")
        )
        self._record, self._record_with_scores = self._record_type(False), self._record_type(True)
        if manifest.provenance.example:
            log.warning("This bundle was trained on the bundled synthetic example. For real use, train one.")
        if warning := chance_warning(manifest, [each.description for each in selected]):
            log.warning("%s", warning)

    def _record_type(self, raw_scores: bool) -> np.dtype:
        """One record per post, which is the form that Repeats stores. Fields are named as in the graph."""
        shapes = [(len(each.chosen), len(each.labels)) for each in self.questions]
        fields: list[Any] = [("status", np.int32), ("passages", np.int32, (len(shapes),))]
        for names in (
            [self._probability_names, self._score_names] if raw_scores else [self._probability_names]
        ):
            fields += [(name, np.float32, shape) for name, shape in zip(names, shapes, strict=True)]
        return np.dtype(fields)

    def __repr__(self) -> str:
        return f"Scorer({str(self.bundle.folder)!r}, {self.precision} on {','.join(self.devices)})"

    @property
    def threshold(self) -> float | None:
        """The cut on `probability`, where the rule has one. Of several `questions`, each has its own."""
        return None if self.manifest.has_several_questions else self.questions[0].threshold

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
            scores = self._score_columns(posts, self._inferences(self._run_graph(posts)))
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
    ) -> list[Inference]:
        """Each question's answers for a frame of `text` and, optionally, `context`, in that order.

        `raw_scores` adds the scores before calibration, and must be what `repeats` was made with.
        """
        run_graph = partial(self._run_graph, raw_scores=raw_scores)
        records = repeats.results(posts, run_graph) if repeats else run_graph(posts)
        return self._inferences(records)

    def score_window(self, posts: pl.DataFrame, repeats: Repeats | None = None) -> pl.DataFrame:
        """The score columns, then each question's DECIDER and NULL_CONTEXT, for a frame as `infer` takes."""
        inferences = self.infer(posts, repeats)
        deciders = map(QuestionScorer.decider, self.questions, inferences)
        if posts.width > 1:
            null_context = posts["context"].is_null().alias(NULL_CONTEXT)
        else:
            null_context = pl.Series(NULL_CONTEXT, np.zeros(len(posts), bool))
        return pl.DataFrame([*self._score_columns(posts.get_columns(), inferences), *deciders, null_context])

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
        posts, limit = self.tokenizer.encode(*columns), self.manifest.strangeness_limit
        names = [*self._probability_names, *(self._score_names if raw_scores else ())]
        if limit is not None:
            names.append("strangeness")
        outputs = dict(zip(names, self.engine.run(posts.passages, names), strict=True))
        has_tokens = posts.passages.lengths > 0

        records = np.empty(len(posts), self._record_with_scores if raw_scores else self._record)
        for place, question in enumerate(self.questions):
            name, combination = self._probability_names[place], question.description.combination
            if not np.isfinite(outputs[name].compress(has_tokens, axis=0)).all():
                raise ManyviewsError(
                    f"The {self.precision} graph overflowed on this input. Use --precision fp32."
                )
            # All perspectives choose the passage, so that leaving some out does not change the others.
            probabilities, strongest = combine(outputs[name], posts.counts, combination, question.usual_label)
            records[name], records["passages"][:, place] = question.of_chosen(probabilities), strongest
            if raw_scores:
                name = self._score_names[place]
                scores = question.of_chosen(outputs[name])
                takes_mean = combination is not None and combination.method == "mean"
                records[name] = posts.mean(scores) if takes_mean else scores[posts.firsts + strongest]
        status = np.where(posts.truncated, TRUNCATED, OK)
        if limit is not None:
            status[post_strangeness(outputs["strangeness"], posts) > limit] = UNFAMILIAR
        status[posts.is_empty] = EMPTY
        records["status"] = status
        return records

    def _inferences(self, records: Array) -> list[Inference]:
        inferences, has_scores = [], records.dtype == self._record_with_scores
        status = np.ascontiguousarray(records["status"])
        for place, question in enumerate(self.questions):
            verdicts = Verdicts(in_fastest_order(records[self._probability_names[place]]), question.decision)
            raw_scores = records[self._score_names[place]] if has_scores else None
            inferences.append(Inference(verdicts, status, records["passages"][:, place], raw_scores))
        return inferences

    def _score_columns(self, posts: Sequence[pl.Series], inferences: Sequence[Inference]) -> list[pl.Series]:
        """The columns named in `self.columns`."""
        columns = list(chain.from_iterable(map(QuestionScorer.columns, self.questions, inferences)))
        columns.append(take(STATUSES, inferences[0].status))
        return columns + self.evidence(posts, inferences) if self._explain else columns

    def _probability(self, sequences: Sequences) -> list[Array]:
        outputs = self.engine.probabilities(sequences)
        return [
            Verdicts(each.of_chosen(outputs[each.number]), each.decision).probability
            for each in self.questions
        ]

    def evidence(self, posts: Sequence[pl.Series], inferences: Sequence[Inference]) -> list[pl.Series]:
        """Each question's `evidence` column, from the columns that `infer` was given and what it returned."""
        flagged_rows, flags = [], []
        for place, (question, inference) in enumerate(zip(self.questions, inferences, strict=True)):
            labels = inference.verdicts.labels(self.rule)
            rows = np.flatnonzero(inference.has_prediction & (labels != question.usual_label))
            contexts = posts[1].gather(rows) if len(posts) > 1 else [None] * len(rows)
            sites = map(Site, posts[0].gather(rows), contexts, inference.strongest_passage[rows].tolist())
            flagged_rows.append(rows)
            flags.append(
                [(site, Flag(place, int(label))) for site, label in zip(sites, labels[rows], strict=True)]
            )
        found = self._explainer.explain(chain.from_iterable(flags))
        return [
            evidence_column(
                question.prefix + EVIDENCE, [found[flag] for flag in its_flags], rows, len(posts[0])
            )
            for question, rows, its_flags in zip(self.questions, flagged_rows, flags, strict=True)
        ]
