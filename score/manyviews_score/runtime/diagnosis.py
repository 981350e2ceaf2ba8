"""What would run on this machine, and whether a bundle still gives its reference scores here."""

from collections.abc import Iterator
from pathlib import Path

import onnxruntime

from manyviews_score.errors import ManyviewsError
from manyviews_score.folders import verify_files
from manyviews_score.format.bundle import Bundle
from manyviews_score.format.manifest import LIMITS
from manyviews_score.runtime.devices import CPU, cuda_problems, double_install, gpu_count, resolve_devices
from manyviews_score.runtime.engine import Engine
from manyviews_score.runtime.precisions import ReferenceMismatchError, fastest_first, replay
from manyviews_score.runtime.scorer import Scorer
from manyviews_score.threads import usable_cores


def verify_bundle(folder: Path, device: str) -> Iterator[str]:
    bundle = Bundle(folder)
    manifest, tokenizer = bundle.manifest, bundle.tokenizer()
    verify_files(folder, manifest.files, manifest.files)
    yield f"All {len(manifest.files)} files match their checksums"
    devices = dict.fromkeys([*resolve_devices(device), *([CPU] if device == "auto" else [])])
    failures = []
    for precision in manifest.precisions:
        able = [name for name in devices if precision in fastest_first(name)]
        if not able:
            yield f"{precision}: not run, since it needs another device"
        for name in able:
            engine = Engine(bundle.graph(precision), [name], tokenizer.preprocessing.pad_id)
            try:
                worst = replay(bundle, tokenizer, engine, precision)
                limit = LIMITS[precision].worst_error
                yield f"{precision} on {name}: passes, worst error {worst:.2g} (limit {limit})"
            except ReferenceMismatchError as error:
                failures.append(f"On {name}, {error}")
    if failures:
        raise ManyviewsError("\n".join(failures))


def diagnose(folder: Path) -> Iterator[str]:
    yield f"onnxruntime {onnxruntime.__version__}, {usable_cores()} usable core(s), {gpu_count()} GPU(s)"
    problems = cuda_problems()
    yield "CUDA cannot run:" if problems else "CUDA can run"
    yield from (f"- {problem}" for problem in dict.fromkeys(problems + double_install()))
    devices = resolve_devices("auto")
    yield f"--device auto takes {','.join(devices)}" + (", since there is no GPU" if devices == [CPU] else "")
    if not folder.exists():
        order = ", then ".join(fastest_first(devices[0]))
        yield f"There is no bundle at {folder}. --precision auto would try {order}"
        return
    scorer = Scorer(folder)
    yield from (f"The bundle has no {name}: {reason}" for name, reason in scorer.manifest.left_out.items())
    yield f"--precision auto takes {scorer.precision}, the fastest that passes the reference cases here"
