"""Where a job's results go, and what they may replace."""

from collections import Counter
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from manyviews_score.errors import ManyviewsError, listing
from manyviews_score.io.sources import Source, split_name
from manyviews_score.io.writers import WRITERS
from manyviews_score.jobs.journal import Receipt, stamps


class Destination(NamedTuple):
    path: Path
    kind: str
    names: list[str]  # one per input, relative to the path; empty when the path is the file itself


def _default(source: Source) -> Path:
    root = Path(source.root) if source.is_local else Path(PurePosixPath(source.root).name)
    ending = ".scored.parquet" if source.is_single_file else ".scored"
    return root.with_name(split_name(root.name)[0] + ending)


def plan_destination(source: Source, output: str | Path | None) -> Destination:
    if "://" in str(output):
        raise ManyviewsError("--output must be a local or mounted path.")
    path = _default(source) if output is None else Path(output).expanduser()
    _, kind, compression = split_name(path.resolve().name if not path.name else path.name)
    if kind is None and not source.is_single_file:
        kind = "parquet"
    if kind is None or kind not in WRITERS or compression:
        raise ManyviewsError(f"Cannot write {path}: end its name in .parquet, .jsonl, .csv or .tsv.")
    if source.is_local:
        inputs = [Path(file.path).resolve() for file in source.files]
        if any(
            file.is_relative_to(path.resolve()) or (path.exists() and path.samefile(file)) for file in inputs
        ):
            raise ManyviewsError(f"The output {path} would replace the input. Choose another --output.")
    if source.is_single_file:
        return Destination(path, kind, [""])
    names = [f"{split_name(file.relative)[0]}.{kind}" for file in source.files]
    if source.is_local and source.would_include(f"{path.resolve().as_posix()}/{names[0]}"):
        raise ManyviewsError(f"The output {path} would be read as input next time. Choose another --output.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ManyviewsError(
            f"Several inputs would be written to {listing(repeated)}. Score them separately."
        )
    return Destination(path, kind, names)


def check_replaceable(destination: Destination, receipt: Receipt | None, overwrite: bool) -> None:
    path = destination.path
    if not path.exists():
        return
    if path.is_dir() == (destination.names == [""]):
        wanted = "file" if path.is_dir() else "folder"
        raise ManyviewsError(f"{path} exists and is not a {wanted}. Choose another --output.")
    present = stamps(path)
    if path.is_dir() and (foreign := sorted(present.keys() - (receipt.files if receipt else {}).keys())):
        raise ManyviewsError(
            f"{path} holds files that no job wrote ({listing(foreign, 3)}). Choose another --output."
        )
    if present and not overwrite:
        raise ManyviewsError(f"{path} exists and is not this job's result. Pass --overwrite to replace it.")
