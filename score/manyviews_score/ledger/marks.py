"""_SUCCESS in a folder says that no result under it is unfinished.

Before a job works on a result it leaves an empty note beside it, which outlasts a failure. A _SUCCESS above a
note is itself replaced by a note, and comes back when the last note under it is gone.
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
    for path in map(PurePosixPath, listing):
        if path.name.startswith(".") and path.name.endswith(_NOTE):
            yield str(path.with_name(path.name[1:].removesuffix(_NOTE)))


def unfinished_in(listing: Iterable[str]) -> list[str]:
    """The results that have a note among these files."""
    return sorted(name for name in _noted(listing) if not _is_mark(name))


def _marks_above(names: Iterable[str]) -> set[str]:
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
    map_at(top, lambda name: (top / note_of(name)).write(b""), names)
    _withdraw_marks(top, names)


def _clear(top: Place, name: str) -> None:
    (top / note_of(name)).delete()
    remove_empty_folders(top / name, top)


def finish(top: Place, partition: str, made: Iterable[str], is_finished: Callable[[str], bool]) -> list[str]:
    """Clear a job's notes and write the marks that are due. Returns what is unfinished in its partition."""
    own, listing = str(PurePosixPath(partition, SUCCESS)), top.files()
    if missing := [name for name in made if name not in listing]:
        raise OSError(f"{top / missing[0]} was removed while the job ran. Run the same command again.")
    noted = set(_noted(listing))
    waiting = set(filter(_is_mark, noted))
    finished = set(filter(is_finished, noted - waiting))
    unfinished = noted - waiting - finished
    map_at(top, lambda name: _clear(top, name), finished)

    due = (waiting | {own}) - _marks_above(unfinished)
    filled = _marks_above(name for name in listing if not PurePosixPath(name).name.startswith("."))
    written = [mark for mark in due if mark not in listing and (mark == own or mark in filled)]
    for mark in written:
        (top / mark).write(b"")
    for mark in due & waiting:
        _clear(top, mark)
    if own not in due:
        (top / note_of(own)).write(b"")
    if partition and written:  # a job on another partition may have begun since the listing
        _withdraw_marks(top, unfinished_in(top.files()))
    return sorted(name for name in unfinished if own in _marks_above([name]))
