"""The source tree against docs/architecture.md."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PACKAGES = ["manyviews", "score/manyviews_score", "train/manyviews_train", "export/manyviews_export"]
FOLDERS = sorted(path.parent for package in PACKAGES for path in (ROOT / package).rglob("__init__.py"))


def test_no_folder_is_crowded():
    assert max(len(list(folder.glob("*.py"))) for folder in FOLDERS) <= 12


def test_the_documented_tree_is_the_real_one():
    rows = re.findall(
        r"^\| `(\S+)/` \|.*\|(.*)\|$", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE
    )
    documented = {ROOT / folder: set(re.findall(r"`(\w+)`", modules)) for folder, modules in rows}
    assert documented == {folder: {path.stem for path in folder.glob("[!_]*.py")} for folder in FOLDERS}
