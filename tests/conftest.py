from functools import cache
from types import SimpleNamespace

import polars as pl
import pytest
from hypothesis import settings
from tiny import make_encoder

import manyviews
from manyviews import cli as front_door
from manyviews_score.runtime.devices import cuda_problems
from manyviews_train.config import EXAMPLE_DATA

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and cuda_problems():
        pytest.skip("needs a usable GPU")


@pytest.fixture(scope="session")
def encoders(tmp_path_factory):
    return cache(lambda kind: make_encoder(tmp_path_factory.mktemp(kind), kind))


@pytest.fixture(scope="session")
def encoder(encoders):
    return encoders("roberta")


@pytest.fixture(scope="session")
def annotations():
    return pl.read_csv(EXAMPLE_DATA, infer_schema=False)


@pytest.fixture(scope="session")
def posts(annotations):
    return annotations.select("id", "text", "context").unique(maintain_order=True)


@pytest.fixture(scope="session")
def trainer(encoder, annotations, tmp_path_factory):
    """Trains on a frame, the example by default, with one candidate setting unless told otherwise."""

    def train(table=annotations, **given):
        folder = tmp_path_factory.mktemp("trained")
        table.write_parquet(folder / "annotations.parquet")
        quick = {"by": ["region"], "layers": [2], "context_tokens": [16], "pooling": [["reply", "context"]]}
        usual = {"encoder": encoder, "out": folder / "run", "device": "cpu"}
        return manyviews.train(folder / "annotations.parquet", **quick | usual | given)

    return train


@pytest.fixture(scope="session")
def run(trainer):
    return trainer(by=["generation", "region"])


@pytest.fixture(scope="session")
def bundle(run):
    return manyviews.export(run, out=run.folder.with_name("bundle")).folder


@pytest.fixture(scope="session")
def scorer(bundle):
    return manyviews.Scorer(bundle, device="cpu")


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs the command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            front_door.run(front_door.app, list(map(str, arguments)))
        out, err = capsys.readouterr()
        return SimpleNamespace(status=ended.value.code, out=out, err=err)

    return call
