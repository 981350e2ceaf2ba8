"""Damaged, foreign and newer bundles."""

import json
import shutil

import onnx
import pytest

from manyviews import ManyviewsError, Scorer
from manyviews_score.folders import checksum
from manyviews_score.format.bundle import Bundle, bundle_id
from manyviews_score.format.records import write_record


@pytest.fixture
def copy(bundle, tmp_path):
    return shutil.copytree(bundle, tmp_path / "bundle")


def resign(folder, manifest, **changes):
    """Make the manifest agree with edited files, as a bundle made elsewhere would."""
    files = {name: checksum(folder / name) for name in manifest.files}
    manifest = manifest.model_copy(update={"files": files} | changes)
    write_record(
        manifest.model_copy(update={"id": bundle_id(manifest.model_dump(mode="json"))}),
        folder / "manifest.json",
    )


@pytest.mark.parametrize(
    "name", ["manifest.json", "tokenizer.json", "reference.json", "int8/model.onnx", "int8/weights.bin"]
)
@pytest.mark.parametrize(
    "damage", [lambda path: path.unlink(), lambda path: path.write_bytes(path.read_bytes()[:-20])]
)
def test_a_damaged_file_is_named(copy, name, damage):
    damage(copy / name)
    with pytest.raises(ManyviewsError, match=name):
        Scorer(copy, device="cpu")


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format_version": 99, "new": 1}, "format version 99"), ({"labels": ["a", "b"]}, "changed")],
)
def test_an_edited_or_newer_manifest_is_refused(copy, change, message):
    path = copy / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(ManyviewsError, match=message):
        Scorer(copy, device="cpu")


@pytest.mark.parametrize("way", ["relative", "absolute", "link", "graph"])
def test_nothing_outside_the_folder_is_read(copy, tmp_path, way):
    manifest, outside = Bundle(copy).manifest, shutil.copytree(copy / "int8", tmp_path / "outside")
    if way == "link":
        (copy / "int8/weights.bin").unlink()
        (copy / "int8/weights.bin").symlink_to(outside / "weights.bin")
    elif way == "graph":
        variant = manifest.precisions["int8"].model_copy(update={"graph": "../outside/model.onnx"})
        files = manifest.files | {variant.graph: ""}
        resign(copy, manifest.model_copy(update={"files": files}), precisions={"int8": variant})
    else:
        model = onnx.load(copy / "int8/model.onnx", load_external_data=False)
        for entry in (entry for tensor in model.graph.initializer for entry in tensor.external_data):
            if entry.key == "location":
                entry.value = (
                    "../../outside/weights.bin" if way == "relative" else str(outside / "weights.bin")
                )
        (copy / "int8/model.onnx").write_bytes(model.SerializeToString())
        resign(copy, manifest)
    with pytest.raises(ManyviewsError, match=r"outside the folder|cannot be loaded"):
        Scorer(copy, device="cpu")


def test_auto_passes_over_a_graph_that_misses_the_reference_cases(copy, cli):
    manifest, reference = Bundle(copy).manifest, json.loads((copy / "reference.json").read_text())
    reference["cases"][0]["expected"]["int8"]["probabilities"][0] = [2.0, -1.0]
    (copy / "reference.json").write_text(json.dumps(reference))
    resign(copy, manifest)
    assert Scorer(copy, device="cpu").precision == "fp32"
    with pytest.raises(ManyviewsError, match="misses the reference cases"):
        Scorer(copy, device="cpu", precision="int8")
    assert cli("verify", copy).status == 2
