"""What pyproject.toml declares, against what the source imports."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def requirements(*extras):
    lists = [PROJECT["dependencies"], *(PROJECT["optional-dependencies"][extra] for extra in extras)]
    return [Requirement(line) for lines in lists for line in lines]


@pytest.mark.parametrize(
    ("folder", "extras"), [("manyviews", []), ("score", ["ray"]), ("train", ["train"]), ("export", ["train"])]
)
def test_every_imported_library_is_declared(folder, extras):
    imported = set()
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                imported.add(getattr(node, "module", node.names[0].name).partition(".")[0])
    libraries = {name for name in imported - sys.stdlib_module_names if not name.startswith("manyviews")}
    declared, providers = {each.name for each in requirements(*extras)}, packages_distributions()
    assert libraries
    assert not {name for name in libraries if not declared & set(map(canonicalize_name, providers[name]))}


@pytest.mark.parametrize("extras", [[], ["cuda"]])
@pytest.mark.parametrize(
    "platform",
    ["linux x86_64", "linux aarch64", "win32 AMD64", "win32 ARM64", "darwin arm64", "darwin x86_64"],
)
def test_every_platform_gets_exactly_one_onnxruntime(platform, extras):
    machine = dict(zip(["sys_platform", "platform_machine"], platform.split(), strict=True))
    runtimes = [each for each in requirements(*extras) if each.name.startswith("onnxruntime")]
    assert len({each.name for each in runtimes if not each.marker or each.marker.evaluate(machine)}) == 1
