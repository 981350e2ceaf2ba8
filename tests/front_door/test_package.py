"""The package as users get it: from a wheel or a git URL, outside the checkout, and without our pins."""

import os
import re
import shutil
import subprocess
import sys
import tomllib

import polars as pl
import pytest
from compression import zstd
from polars.testing import assert_frame_equal

import manyviews
from manyviews_train.config import EXAMPLE_DATA

pytestmark = pytest.mark.package


@pytest.fixture
def shell(tmp_path):
    """Runs a command in a new environment, which is deleted afterwards because it may take gigabytes."""
    environment = os.environ | {"PATH": f"{tmp_path / 'venv/bin'}{os.pathsep}{os.environ['PATH']}"}

    def run(command):
        done = subprocess.run(
            ["bash", "-ec", command], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr[-5000:]
        return done.stdout

    run(f"{sys.executable} -m venv venv")
    yield run
    shutil.rmtree(tmp_path / "venv")


@pytest.fixture
def git_url(pytestconfig):
    return f"git+file://localhost{pytestconfig.rootpath}"


@pytest.fixture
def assert_scores_as_here(shell, tmp_path, bundle, scorer, posts):
    def check():
        posts.write_parquet(tmp_path / "known.parquet")
        shell(f"score --input known.parquet --bundle {bundle} --device cpu")
        found = pl.read_parquet(tmp_path / "known.scored.parquet")
        assert_frame_equal(found.drop("prediction"), scorer.score(posts).drop("prediction"), abs_tol=0.005)

    return check


def test_the_base_wheel_scores_without_torch(shell, git_url, assert_scores_as_here):
    shell(f"pip wheel -q --no-deps {git_url}; pip install -q manyviews-*.whl")
    assert_scores_as_here()
    assert "no valid share" in shell("manyviews prevalence --input known.scored.parquet --plot share.png")
    shell("manyviews sample --input known.scored.parquet --size 5 --output next.xlsx")
    assert "torch" not in shell("pip list")
    assert "pip install '.[train]'" in shell("manyviews export 2>&1 || true")


def test_a_git_install_runs_the_demo_and_the_readmes_commands(
    shell, git_url, assert_scores_as_here, tmp_path, pytestconfig
):
    shell(f"pip install -q 'manyviews[train] @ {git_url}'")
    assert_scores_as_here()
    assert "Scored 40 rows" in shell("manyviews demo")
    shutil.copy(EXAMPLE_DATA, tmp_path)
    pl.read_csv(EXAMPLE_DATA.with_name("posts.csv")).write_parquet(tmp_path / "posts.parquet")
    pl.read_csv(EXAMPLE_DATA).tail(300).write_csv(tmp_path / "test.csv")
    usage = (pytestconfig.rootpath / "README.md").read_text().partition("## Your own data")[2]
    before, after = re.search(r"```sh\n(.*?)```", usage, re.DOTALL)[1].split("# then fill in its labels")
    shell(before)
    drawn = pl.read_csv(tmp_path / "sample.csv", infer_schema=False)
    labels = pl.Series(["ironic", "not ironic"] * (len(drawn) // 2))
    drawn.with_columns(label=labels).write_csv(tmp_path / "sample.csv")
    assert "95% interval" in shell(after)
    (tmp_path / "usage.py").write_text(re.search(r"```python\n(.*?)```", usage, re.DOTALL)[1])
    assert "prediction" in shell("python usage.py")
    assert (tmp_path / "posts.scored.parquet").exists()
    texts = [
        "The train is late again, and nobody says why",
        "Der Zug fällt heute schon wieder aus, wunderbar",
    ]
    scored = manyviews.Scorer(tmp_path / "artifacts/bundle").score(texts, no_context=True)
    assert scored["status"].to_list() == ["ok", "unfamiliar"]
    assert (tmp_path / "report.html").exists()


def test_the_declared_floors_train_export_score_and_evaluate(
    shell, git_url, assert_scores_as_here, tmp_path, pytestconfig, encoder
):
    project = tomllib.loads((pytestconfig.rootpath / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    floors = [
        re.match(r"([\w-]+)(?:\[.*\])?>=([\d.]+)", requirement).expand(r"\1==\2")
        for requirement in (*project["dependencies"], *extras["train"], *extras["ray"])
    ]
    (tmp_path / "floors.txt").write_text("\n".join(floors))
    shell(f"pip install -q -c floors.txt 'manyviews[train,ray] @ {git_url}'")
    assert_scores_as_here()
    assert "Scored 40 rows" in shell(f"manyviews demo --encoder {encoder}")
    for model in ("forest", "xgboost"):
        shell(f"manyviews train --data {EXAMPLE_DATA} --encoder {encoder} --preset paper --model {model}")
    shell(f"manyviews export; manyviews evaluate --data {EXAMPLE_DATA} --report report.html")
    shell("manyviews sample --input known.scored.parquet --size 5 --output a.xlsx; score --input a.xlsx")
    (tmp_path / "b.json.zst").write_bytes(zstd.compress(b'[{"text": "a", "context": "b"}]'))
    shell("score --input b.json.zst")
    assert "on Ray" in shell("score --input known.parquet --output ray.parquet --engine ray")
