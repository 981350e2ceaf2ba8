"""The published schema and specification against real bundles."""

import hashlib
import json

import jsonschema
import onnx
import pytest
from runtimes import MODELS, ROOT

from manyviews_score.format.manifest import LIMITS, Manifest

SCHEMA = json.loads((ROOT / "docs/manifest.schema.json").read_bytes())
SPECIFICATION = (ROOT / "docs/bundle.md").read_text("utf-8")


def test_the_schema_is_current():
    assert Manifest.model_json_schema() == SCHEMA, "Write it again with the command in docs/bundle.md."


@pytest.mark.parametrize("model", MODELS)
def test_manifests_validate(bundles, model):
    manifest = json.loads((bundles(model).folder / "manifest.json").read_bytes())
    jsonschema.validate(manifest, SCHEMA)
    manifest.get("questions", [manifest])[-1]["labels"] = ["only one"]
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(manifest, SCHEMA)


def test_the_specification_names_every_field():
    fields = {name for record in (SCHEMA, *SCHEMA["$defs"].values()) for name in record.get("properties", ())}
    assert not {name for name in fields if f"`{name}`" not in SPECIFICATION}


@pytest.mark.parametrize("precision", LIMITS)
def test_the_specification_states_the_limits(precision):
    cells = " | ".join(f"{limit:f}".rstrip("0").rstrip(".") for limit in LIMITS[precision])
    assert f"| {precision} | {cells} |" in SPECIFICATION


@pytest.mark.parametrize("model", MODELS)
def test_the_fp32_graph_is_standard_onnx(bundles, model):
    path = bundles(model).graph("fp32")
    onnx.checker.check_model(path, full_check=True)
    assert {node.domain for node in onnx.load(path, load_external_data=False).graph.node} == {""}


def test_the_id_follows_the_specification(bundles):
    manifest = json.loads((bundles("Logistic").folder / "manifest.json").read_bytes())
    assert manifest["default_rule"] == "sum-confidence"
    fields = {name: value for name, value in manifest.items() if name not in ("kind", "default_rule")}
    stated = fields.pop("id")
    assert hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()[:16] == stated
