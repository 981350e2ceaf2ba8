"""What a new run or bundle may replace."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from manyviews_score.errors import ManyviewsError, listing
from manyviews_score.folders import files_in
from manyviews_score.format.manifest import Manifest
from manyviews_train.runs.history import Kind, history_of
from manyviews_train.runs.questions import Subject, first_difference
from manyviews_train.runs.run_record import RunRecord

_ADVICE = "Pass --overwrite to replace it, or choose another --out."


def check_no_other_files(folder: Path, expected: Iterable[str]) -> None:
    foreign = sorted(set(files_in(folder)) - set(expected))
    if foreign := [name for name in foreign if Path(name).name != ".DS_Store"]:
        raise ManyviewsError(
            f"{folder} also holds {listing(foreign, 3)}. Move that away, or choose another --out."
        )


def _sole_model(kind: Kind, folder: Path) -> RunRecord | Manifest | None:
    """The model in a folder, or None if it is empty. Refuses a folder that holds anything else."""
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return None
    if not kind.is_in(folder):
        raise ManyviewsError(
            f"{folder} exists and has no {kind.record_file}, so it is not replaced. Choose another --out."
        )
    try:
        model = kind.read(folder)
    except ManyviewsError as error:
        raise ManyviewsError(f"{error} Delete {folder}, or choose another --out.") from error
    check_no_other_files(folder, [kind.record_file, *model.files])
    return model


def model_to_replace(kind: Kind, target: Path, out: Path) -> RunRecord | Manifest | None:
    """The model in `target`, if any. Refuses if a user's files are there, or in the history of `out`."""
    model = _sole_model(kind, target)
    for folder in history_of(out):
        if folder.is_symlink():
            raise ManyviewsError(f"{folder} is a link. Move it away, or choose another --out.")
        _sole_model(kind, folder)
    return model


def check_successor(
    target: Path, old: RunRecord | Manifest, source_id: str, subjects: Sequence[Subject]
) -> None:
    """Without --overwrite, a model gives way only to one of its questions, trained on all of its sources."""
    if not set(old.provenance.source_id.split("+")) <= set(source_id.split("+")):
        if old.provenance.example:
            return
        raise ManyviewsError(f"{target} was trained on other data ({old.provenance.source}). {_ADVICE}")
    if difference := first_difference(list(map(Subject.of, old.questions)), subjects):
        raise ManyviewsError(f"{target} answers another question: {difference}. {_ADVICE}")
