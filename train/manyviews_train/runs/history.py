"""The runs and bundles that a folder held before: NAME.previous, then NAME.previous.2 and so on."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from manyviews_score.errors import ManyviewsError, log
from manyviews_score.folders import flush_to_disk, remove, staged_folder
from manyviews_score.format.manifest import MANIFEST_FILE, Manifest
from manyviews_score.format.records import read_record
from manyviews_score.options import DEFAULT_BUNDLE
from manyviews_train.options import DEFAULT_RUN
from manyviews_train.runs.run_record import RUN_FILE, RunFolder, RunRecord, content_digest

KEPT = 5


class Kind(NamedTuple):
    record: type[RunRecord] | type[Manifest]
    record_file: str

    def is_in(self, folder: Path) -> bool:
        return (folder / self.record_file).is_file()

    def read(self, folder: Path) -> RunRecord | Manifest:
        return read_record(self.record, folder / self.record_file)


RUN, BUNDLE = Kind(RunRecord, RUN_FILE), Kind(Manifest, MANIFEST_FILE)


def history_of(out: Path) -> list[Path]:
    """The folders, newest first, whether they exist or not. The last is for a run that is still in use."""
    out = out.resolve()
    suffixes = ["", *(f".{number}" for number in range(2, KEPT + 2))]
    return [out.with_name(f"{out.name}.previous{suffix}") for suffix in suffixes]


def search_history(out: Path, run_id: str) -> RunFolder | None:
    """That run, if the folder holds it or has kept it."""
    for folder in (out, *history_of(out)):
        with suppress(ManyviewsError, PermissionError):  # another user's run is private
            if (run := RunFolder.open(folder)).id == run_id:
                return run
    return None


def find_run(bundle: Path, run_id: str, *others: Path) -> RunFolder | None:
    """Looks beside the bundle, in the default folder and in the others, and in the history of each."""
    homes = [bundle.resolve().with_name(DEFAULT_RUN.name), DEFAULT_RUN, *others]
    return next(filter(None, (search_history(home, run_id) for home in homes)), None)


def _run_in_use(out: Path) -> Path | None:
    """The run that the bundle beside it was exported from."""
    with suppress(ManyviewsError):
        manifest = read_record(Manifest, out.resolve().with_name(DEFAULT_BUNDLE.name) / MANIFEST_FILE)
        if run := search_history(out, manifest.run_id):
            return run.folder
    return None


def make_private(folder: Path) -> None:
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o700 if path.is_dir() else 0o600)


def _make_room(kind: Kind, out: Path, trash: Path) -> None:
    """Free NAME.previous. Each step is one rename, so a kill leaves whole folders in their order."""
    folders, in_use = history_of(out), _run_in_use(out) if kind is RUN else None
    for folder in list(filter(kind.is_in, folders))[KEPT - 1 :]:
        if folder != in_use:
            dropped = kind.read(folder)
            log.warning(
                "Dropping %s (id %s, trained on %s), since only the last %d are kept",
                *(folder, dropped.id, dropped.provenance.source, KEPT),
            )
            remove(trash)
            folder.rename(trash)
    free = next(place for place, folder in enumerate(folders) if not kind.is_in(folder))
    for place in range(free, 0, -1):
        folders[place - 1].replace(folders[place])


def keep_replaced(kind: Kind, target: Path, out: Path, new: RunRecord | Manifest) -> None:
    """Copy the model in `target` to the front of the history of `out`, unless `new` is the same model."""
    if not kind.is_in(target) or (old := content_digest(kind.read(target))) == content_digest(new):
        return
    previous = history_of(out)[0]
    # It is there already if an earlier attempt was killed just before it published.
    if not (kind.is_in(previous) and content_digest(kind.read(previous)) == old):
        with staged_folder(previous) as staged:
            make_private(staged.parent)
            shutil.copytree(target, staged, dirs_exist_ok=True)
            if kind is RUN:
                make_private(staged)
            flush_to_disk(staged)  # before anything is dropped
            _make_room(kind, out, staged.with_name("dropped"))
    log.info("The model that this replaces is kept in %s", previous)
