"""_SUCCESS in a folder says that no result under it is unfinished.

Two kinds of empty file keep that true. A mark is a _SUCCESS file. A note is a file .NAME.unfinished, which a
job writes beside a result before it works on it, and which stays if the job fails. Each mark above a note is
replaced by a note of its own, and is restored when the last result under it is finished.
"""

from collections.abc import Callable, Iterable, Iterator
from pathlib import PurePosixPath

from manyviews_score.io.places import Place
from manyviews_score.ledger.store import map_at, remove_empty_folders

SUCCESS = "_SUCCESS"
_NOTE = ".unfinished"


def note_of(name: str) -> str:
    path = PurePosixPath(name)
    return str(path.with_name(f".{path.name}{_NOTE}"))


def _noted(listing: Iterable[str]) -> Iterator[str]:
    """The results and marks that have a note among these files."""
    for path in map(PurePosixPath, listing):
        if path.name.startswith(".") and path.name.endswith(_NOTE):
            yield str(path.with_name(path.name[1:].removesuffix(_NOTE)))


def unfinished_in(listing: Iterable[str]) -> list[str]:
    """The results that have a note among these files."""
    return sorted(name for name in _noted(listing) if not _is_mark(name))


def _marks_above(names: Iterable[str]) -> set[str]:
    """The path of the mark in every folder above these files, whether or not it exists."""
    folders = {folder for name in names for folder in PurePosixPath(name).parents}
    return {str(folder / SUCCESS) for folder in folders}


def _is_mark(name: str) -> bool:
    return name.rpartition("/")[2] == SUCCESS


def _withdraw_marks(top: Place, unfinished: Iterable[str]) -> None:
    def withdraw(mark: str) -> None:
        if (top / mark).stat():
            (top / note_of(mark)).write(b"")
            (top / mark).delete()

    map_at(top, withdraw, _marks_above(unfinished))


def begin(top: Place, names: list[str]) -> None:
    """Notes these results as unfinished, and withdraws the marks above them."""
    map_at(top, lambda name: (top / note_of(name)).write(b""), names)
    _withdraw_marks(top, names)


def _clear(top: Place, name: str) -> None:
    (top / note_of(name)).delete()
    remove_empty_folders(top / name, top)


def finish(top: Place, partition: str, made: Iterable[str], is_finished: Callable[[str], bool]) -> list[str]:
    """Clears the notes of finished results, and writes the marks that are now due.

    `made` are the job's results, which must all still exist. Returns the partition's unfinished results.
    """
    listing = top.files()
    if missing := [name for name in made if name not in listing]:
        raise OSError(f"{top / missing[0]} was removed while the job ran. Run the same command again.")
    noted = set(_noted(listing))
    withdrawn_marks = set(filter(_is_mark, noted))
    noted_results = noted - withdrawn_marks
    finished = set(filter(is_finished, noted_results))
    unfinished = noted_results - finished
    map_at(top, lambda name: _clear(top, name), finished)

    partition_mark = str(PurePosixPath(partition, SUCCESS))
    due = (withdrawn_marks | {partition_mark}) - _marks_above(unfinished)
    # A withdrawn mark is not restored in a folder that pruning has emptied.
    visible_files = (name for name in listing if not PurePosixPath(name).name.startswith("."))
    allowed = _marks_above(visible_files) | {partition_mark}
    written = [mark for mark in due if mark in allowed and mark not in listing]
    for mark in written:
        (top / mark).write(b"")
    for mark in due & withdrawn_marks:
        _clear(top, mark)
    if partition_mark not in due:
        (top / note_of(partition_mark)).write(b"")
    if partition and written:  # a job on another partition may have begun since the listing
        _withdraw_marks(top, unfinished_in(top.files()))
    return sorted(name for name in unfinished if partition_mark in _marks_above([name]))
