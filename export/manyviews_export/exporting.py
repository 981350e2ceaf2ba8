"""`manyviews export`: write each precision, check it, and keep those that pass."""

from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import get_args

import numpy as np

from manyviews_export import triton
from manyviews_export.card import model_card
from manyviews_export.graphs.encoders import KernelFactory, blueprint
from manyviews_export.graphs.graph import Graph
from manyviews_export.graphs.kernels import Portable
from manyviews_export.graphs.variants import write_variant
from manyviews_export.options import Target
from manyviews_export.parity import ModelOutputs, breaches, measure_errors, model_outputs
from manyviews_export.precisions.fused import Fused
from manyviews_export.precisions.int8 import CautiousInt8, Int8
from manyviews_export.reference import make_reference
from manyviews_export.samples import first_passages, range_sample, recombine
from manyviews_score.errors import ManyviewsError, log
from manyviews_score.folders import checksums, files_in, remove, staged_folder
from manyviews_score.format.aggregation import RULES
from manyviews_score.format.bundle import Bundle, bundle_id
from manyviews_score.format.manifest import (
    MANIFEST_FILE,
    REFERENCE_FILE,
    TOKENIZER_FILE,
    Description,
    Manifest,
    QuestionDescription,
    Variant,
)
from manyviews_score.format.naming import select
from manyviews_score.format.records import FORMAT_VERSION, write_record
from manyviews_score.options import DEFAULT_BUNDLE, Names, Precision, check_choice, checks_keywords
from manyviews_score.runtime.devices import CPU, cuda_problems, gpu_count
from manyviews_train.encoding.activations import Observed, observe
from manyviews_train.options import DEFAULT_RUN
from manyviews_train.runs.history import BUNDLE, find_run, keep_replaced
from manyviews_train.runs.questions import Subject
from manyviews_train.runs.replacing import check_no_other_files, check_successor, model_to_replace
from manyviews_train.runs.run import Run

CHECK_POSTS = 400
_FLOAT32_CHECK_POSTS = 48  # to check the fp16 graph's float32 copy on, where there is no GPU
_FP16_SAFE_PEAK = float(np.finfo(np.float16).max) / 4


class LeftOutError(Exception):
    """A precision cannot be exported. The message is the reason that the manifest records."""


class Exporter:
    """Writes and checks one precision per method. Each raises LeftOutError if its graph fails."""

    def __init__(self, run: Run, questions: Sequence[int], folder: Path) -> None:
        self.record, self.folder, self.posts, models = run.record, folder, run.posts(), run.models()
        self.models = [models[number] for number in questions]
        self.network, self.rule = models[0].network, run.record.default_rule
        if len(self.network.encoders) == 1:  # several encoders would not fit in memory together
            self.network.encoders[0].keep(self.network.setting.layers)
        check_posts = recombine(self.posts, CHECK_POSTS, run.record.provenance.seed)
        check_passages = first_passages(check_posts, self.network.setting.tokenizer)
        self.expected = model_outputs(self.models, self.rule, check_passages)
        # Only one encoder's activation statistics are cached, since they take half a gigabyte.
        self._observed = lru_cache(maxsize=1)(self._observe)
        self._peaks: dict[int, float] = {}

    def _observe(self, number: int) -> Observed:
        encoder, setting = self.network.stages[number]
        sample = range_sample(self.posts, setting.tokenizer, self.record.provenance.seed)
        seen = observe(encoder.load(setting.layers), sample, setting)
        self._peaks[number] = max((layer.peak_output for layer in seen.layers.values()), default=0.0)
        return seen

    def _peak(self, number: int) -> float:
        """The largest activation of this encoder on the sample."""
        if number not in self._peaks:
            self._observed(number)
        return self._peaks[number]

    def _require_fast_kernels(self) -> None:
        if blueprint(self.network.encoders[0].config).portable_only:
            raise LeftOutError("this encoder type is exported through the portable graph only")

    def _for_each_encoder(self, kernels: KernelFactory) -> list[KernelFactory]:
        return [kernels] * len(self.network.encoders)

    def _checked(self, variant: Variant, device: str, limits: Precision, expected: ModelOutputs) -> Variant:
        errors = measure_errors(self.folder / variant.graph, device, expected)
        if reason := breaches(errors, limits):
            raise LeftOutError(reason)
        return variant.model_copy(update={"errors": errors})

    def fp32(self) -> Variant:
        variant = write_variant(
            self.folder / "fp32", self.models, self._for_each_encoder(Portable), self.rule
        )
        return self._checked(variant, CPU, "fp32", self.expected)

    def _int8_in(self, kind: type[Int8]) -> Variant:
        def kernels(number: int, graph: Graph, width: int, heads: int) -> Int8:
            return kind(graph, width, heads, self._observed(number))

        each = [partial(kernels, number) for number in range(len(self.network.encoders))]
        variant = write_variant(self.folder / "int8", self.models, each, self.rule)
        return self._checked(variant, CPU, "int8", self.expected)

    def int8(self) -> Variant:
        self._require_fast_kernels()
        try:
            return self._int8_in(Int8)
        except LeftOutError as reason:
            log.info("int8: %s. Trying it with a third of the work in float32", reason)
        return self._int8_in(CautiousInt8)

    def fp16(self) -> Variant:
        self._require_fast_kernels()
        folder = self.folder / "fp16"
        peak = max(self._peak(number) for number in range(len(self.network.encoders)))
        if peak > _FP16_SAFE_PEAK:
            raise LeftOutError(f"activations reach {peak:.0f}, too near the end of its range")
        if gpu_count() and not cuda_problems():
            variant = write_variant(folder, self.models, self._for_each_encoder(Fused), None)
            return self._checked(variant, "cuda:0", "fp16", self.expected)
        # A CPU cannot run the fp16 graph, so check the same operators in float32 instead.
        in_float32 = self._for_each_encoder(partial(Fused, dtype=np.float32))
        stand_in = write_variant(folder, self.models, in_float32, None)
        self._checked(stand_in, CPU, "fp32", self.expected.head(_FLOAT32_CHECK_POSTS))
        return write_variant(folder, self.models, self._for_each_encoder(Fused), None)


@checks_keywords()
def export(
    run: Run | str | Path = DEFAULT_RUN,
    *,
    out: str | Path = DEFAULT_BUNDLE,
    target: Target = "bundle",
    questions: Names | None = None,
    overwrite: bool = False,
) -> Bundle:
    """Write a run as an ONNX bundle, with every precision that passes its limits.

    Args:
        run: The run's folder, or what `train` returned.
        out: The bundle's folder. The last five that it replaced are kept beside it, from NAME.previous on.
        target: "bundle", or "triton" for a Triton model repository that holds the bundle.
        questions: Of a run's several questions, export only those with these names.
        overwrite: Replace a bundle that was trained on other data, or on another question.

    Returns:
        The bundle, which `Scorer` takes. `bundle.manifest.left_out` says why a precision is absent.

    Raises:
        ManyviewsError: The run is missing or damaged, fp32 misses its limits, or `out` may not be replaced.
    """
    check_choice("target", target, Target)
    run = run if isinstance(run, Run) else Run.open(run)
    out = Path(out)
    inside = triton.BUNDLE_FOLDER if target == "triton" else ""  # the bundle's path within `out`
    numbers = [each.number for each in select(run.record, questions)]
    _check_replaceable(run, numbers, out, inside, overwrite)
    with staged_folder(out / triton.MODEL_NAME if inside else out) as staged:
        folder = staged / triton.VERSION if inside else staged
        manifest = _write_bundle(run, numbers, folder)
        if inside:
            triton.write_config(staged, manifest)
        _check_replaceable(run, numbers, out, inside, overwrite)  # the folder may have changed meanwhile
        keep_replaced(BUNDLE, out / inside, out, manifest)
    return Bundle(out / inside)


def _check_replaceable(run: Run, questions: Sequence[int], out: Path, inside: str, overwrite: bool) -> None:
    old = model_to_replace(BUNDLE, out / inside, out)
    if inside:  # the whole of Triton's model is replaced, with any other versions
        bundle_files = [f"{triton.VERSION}/{name}" for name in files_in(out / inside)]
        check_no_other_files(out / triton.MODEL_NAME, [triton.CONFIG_FILE, *bundle_files])
    if overwrite or not isinstance(old, Manifest):
        return
    # Prefer the old bundle's run, which records its question more fully. Formats 1 and 2 record none.
    its_run = find_run(out, old.run_id, run.folder)
    if its_run and not its_run.record.has_several_questions:
        old = its_run.record
    subjects = [Subject.of(run.record.questions[number]) for number in questions]
    check_successor(out / inside, old, run.record.provenance.source_id, subjects)


def _write_bundle(run: Run, questions: Sequence[int], folder: Path) -> Manifest:
    record = run.record.model_copy(
        update={"questions": [run.record.questions[number] for number in questions]}
    )
    log.info("Scoring %d check posts with the trained model", CHECK_POSTS)
    exporter = Exporter(run, questions, folder)
    variants: dict[Precision, Variant] = {}
    left_out: dict[Precision, str] = {}
    for precision in get_args(Precision):
        log.info("Writing and checking %s", precision)
        try:
            variants[precision] = getattr(exporter, precision)()
        except LeftOutError as reason:
            if precision == "fp32":
                raise ManyviewsError(
                    f"The fp32 graph does not match the trained model: {reason}."
                ) from reason
            left_out[precision] = str(reason)
            remove(folder / precision)
    (folder / TOKENIZER_FILE).write_text(exporter.network.setting.tokenizer.definition, encoding="utf-8")
    (folder / "README.md").write_text(model_card(record, variants), encoding="utf-8")
    write_record(make_reference(exporter.models, exporter.rule, variants, folder), folder / REFERENCE_FILE)
    manifest = Manifest(
        **record.model_dump(include=set(Description.model_fields) - {"files", "format_version", "questions"}),
        questions=[
            QuestionDescription(**each.model_dump(include=set(QuestionDescription.model_fields)))
            for each in record.questions
        ],
        format_version=FORMAT_VERSION,
        files=checksums(folder),
        id="",
        run_id=run.id,
        rules=list(RULES),
        precisions=variants,
        left_out=left_out,
    )
    with_id = manifest.model_copy(update={"id": bundle_id(manifest.model_dump(mode="json"))})
    write_record(with_id, folder / MANIFEST_FILE)
    return manifest
