"""Choosing the fastest graph that reproduces the bundle's reference cases on this machine."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from manyviews_score.errors import ManyviewsError, log
from manyviews_score.format.bundle import Bundle
from manyviews_score.format.manifest import LIMITS
from manyviews_score.format.tokens import PostTokenizer
from manyviews_score.options import Precision, PrecisionChoice
from manyviews_score.runtime.devices import CPU
from manyviews_score.runtime.engine import Engine, cpu_token_budget


class ReferenceMismatchError(ManyviewsError):
    """A graph is intact but gives other scores here."""


def fastest_first(device: str) -> list[Precision]:
    return ["int8", "fp32"] if device == CPU else ["fp16", "fp32"]


def replay(bundle: Bundle, tokenizer: PostTokenizer, engine: Engine, precision: Precision) -> float:
    """Score the reference cases, and return the worst error if it is within the precision's limits."""
    cases = bundle.reference().cases
    contexts = pl.Series([case.context for case in cases], dtype=pl.String)
    sequences = tokenizer.encode(pl.Series([case.text for case in cases]), contexts).passages
    if sequences.to_lists() != [case.input_ids for case in cases]:
        raise ManyviewsError("The installed tokenizers does not reproduce the bundle's reference token ids.")
    errors = [
        np.abs(found - [case.expected[precision].questions[number].probabilities for case in cases])
        for number, found in enumerate(engine.probabilities(sequences))
    ]
    # Each question is held to the limits. Unlike max(), np.max passes on a NaN.
    worst, mean = np.max([(each.max(), each.mean()) for each in errors], axis=0)
    limits = LIMITS[precision]
    if not (worst <= limits.worst_error and mean <= limits.mean_error):
        raise ReferenceMismatchError(
            f"{precision} misses the reference cases on this machine: worst error {worst:.2g} "
            f"(limit {limits.worst_error}), mean {mean:.2g} (limit {limits.mean_error})"
        )
    return float(worst)


def precisions_to_try(bundle: Bundle, device: str, choice: PrecisionChoice) -> list[Precision]:
    """The bundle's precisions that run on this device, fastest first, or just the one that was chosen."""
    manifest = bundle.manifest
    if choice == "auto":
        return [precision for precision in fastest_first(device) if precision in manifest.precisions]
    if choice not in manifest.precisions:
        reason = manifest.left_out.get(choice, "it was not exported")
        raise ManyviewsError(f"The bundle has no {choice} graph: {reason}.")
    if choice not in fastest_first(device):
        raise ManyviewsError(f"{choice} does not run on {device}. Use {' or '.join(fastest_first(device))}.")
    return [choice]


def start_engine(
    bundle: Bundle,
    tokenizer: PostTokenizer,
    devices: Sequence[str],
    choice: PrecisionChoice,
    cores: int | None,
) -> tuple[Precision, Engine]:
    fitting = precisions_to_try(bundle, devices[0], choice)
    cpu_tokens = cpu_token_budget(bundle.manifest.provenance.flops_per_token)
    for precision in fitting:
        engine = Engine(bundle.graph(precision), devices, tokenizer.preprocessing.pad_id, cores, cpu_tokens)
        try:
            replay(bundle, tokenizer, engine, precision)
        except ReferenceMismatchError as error:
            if precision == fitting[-1]:
                raise
            log.warning("%s", error)
        else:
            return precision, engine
    raise ManyviewsError(f"The bundle has no graph that runs on {devices[0]}.")
