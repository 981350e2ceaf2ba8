"""Opening a bundle: nothing is used before its checksum matches."""

import json
from pathlib import Path
from typing import Any

from manyviews_score.errors import ManyviewsError
from manyviews_score.folders import digest, verify_files
from manyviews_score.format.manifest import MANIFEST_FILE, REFERENCE_FILE, TOKENIZER_FILE, Manifest, Reference
from manyviews_score.format.records import read_record
from manyviews_score.format.tokens import PostTokenizer
from manyviews_score.options import Precision


def bundle_id(stored: dict[str, Any]) -> str:
    """A digest of the manifest as stored, so that migrating it at load does not change the id."""
    # Older manifests lack these fields, so at their defaults they are left out of the digest.
    defaults = [("kind", "manyviews-bundle"), ("default_rule", "sum-confidence")]
    return digest(
        {key: value for key, value in stored.items() if key != "id" and (key, value) not in defaults}
    )


class Bundle:
    """An exported model: its `folder`, and the `manifest` that describes it."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        if not (self.folder / MANIFEST_FILE).is_file():
            raise ManyviewsError(
                f"No bundle at {folder}: it has no {MANIFEST_FILE}. "
                "Make one with `manyviews export`, or name one with --bundle."
            )
        for path in self.folder.rglob("*"):
            if path.is_symlink() and not path.resolve().is_relative_to(self.folder.resolve()):
                raise ManyviewsError(f"{folder} is refused: {path.name} is a link to outside the folder.")
        self.manifest = read_record(Manifest, self.folder / MANIFEST_FILE)
        if self.manifest.id != bundle_id(json.loads((self.folder / MANIFEST_FILE).read_bytes())):
            raise ManyviewsError(f"{folder} is damaged: {MANIFEST_FILE} was changed after export.")

    def _verified(self, name: str, *companions: str) -> Path:
        verify_files(self.folder, self.manifest.files, [name, *companions])
        return self.folder / name

    def file(self, name: str) -> Path:
        return self.folder / name if name == MANIFEST_FILE else self._verified(name)

    def tokenizer(self) -> PostTokenizer:
        return PostTokenizer(self._verified(TOKENIZER_FILE).read_text("utf-8"), self.manifest.preprocessing)

    def reference(self) -> Reference:
        return read_record(Reference, self._verified(REFERENCE_FILE))

    def graph(self, precision: Precision) -> Path:
        variant = self.manifest.precisions[precision]
        return self._verified(variant.graph, *variant.weights)

    def __repr__(self) -> str:
        return f"Bundle({str(self.folder)!r}, id={self.manifest.id!r})"
