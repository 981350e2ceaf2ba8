import os
import re
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

from manyviews_train.config import EXAMPLE_DATA


def test_the_demo_stays_in_its_folder_and_says_that_it_is_the_example(cli, encoder):
    result = cli("demo", "--encoder", encoder)
    assert result.status == 0, result.err
    assert "bundled synthetic example" in result.err
    assert [path.name for path in Path("artifacts").iterdir()] == ["demo"]
    assert len(pl.read_parquet("artifacts/demo/posts.scored.parquet")) == 40


def test_inspect_verify_and_doctor(cli, bundle, scorer):
    shown = cli("inspect", bundle).out
    assert all(
        part in shown for part in ("region_north", f"{scorer.threshold:.3f}", "macro-F1", "int8", "MB")
    )
    assert "int8 on cpu: passes" in cli("verify", bundle).out
    assert "--precision auto takes" in cli("doctor", "--bundle", bundle).out
    assert cli("--version").out.startswith("manyviews 0.")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train"], "--data"),
        (["train", "--data", "absent.csv"], "does not exist"),
        (["train", "--data", EXAMPLE_DATA, "--by", "height"], "no column 'height'"),
        (["train", "--data", EXAMPLE_DATA, "--label-column", "text"], "2 to 100 classes"),
        (["train", "--data", EXAMPLE_DATA, "--bins", "age"], "--bins takes"),
        (["train", "--data", EXAMPLE_DATA, "--seed", "-1"], "seed"),
        (["export"], "No run at"),
        (["inspect"], "No bundle at"),
        (["score", "--input", EXAMPLE_DATA], "No bundle at"),
        (["score", "--input", EXAMPLE_DATA, "--output", "out.xlsx"], "Cannot write"),
        (["compare", "--data", EXAMPLE_DATA, "--test", EXAMPLE_DATA, "--seeds", "many"], "--seeds"),
    ],
)
def test_a_mistake_gets_one_message_and_status_2(cli, arguments, message):
    result = cli(*arguments)
    assert (result.status, result.out, result.err.count("error:")) == (2, "", 1)
    assert message in result.err


def python(program):
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)


def test_a_missing_extra_is_named_with_its_install_command():
    result = python(
        "import sys; sys.modules['torch'] = None; from manyviews import cli; cli.run(cli.app, ['export'])"
    )
    assert (result.returncode, "pip install '.[train]'" in result.stderr) == (2, True)


def test_help_imports_nothing_heavy():
    heavy = "{'numpy', 'polars', 'pydantic', 'onnxruntime'}"
    assert python(f"import sys, manyviews.cli; print({heavy} & set(sys.modules))").stdout == "set()\n"


@pytest.mark.slow
def test_the_worked_study_runs_as_written(pytestconfig, encoder, tmp_path):
    script = "".join(
        re.findall(r"```sh\n(.*?)```", (pytestconfig.rootpath / "docs/study.md").read_text(), re.DOTALL)
    )
    script = script.replace("manyviews train ", f"manyviews train --encoder {encoder} ")
    (tmp_path / "train").symlink_to(pytestconfig.rootpath / "train")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    shown = subprocess.check_output(["bash", "-ec", script], cwd=tmp_path, env=environment, text=True)
    assert all(
        words in shown for words in ("region: the groups differ", "going by 28 labelled", "2026-03-05")
    )
    assert (tmp_path / "study/prevalence.png").stat().st_size > 10_000
