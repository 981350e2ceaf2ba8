import logging
from functools import cache
from types import SimpleNamespace
from urllib.request import Request, urlopen

import boto3
import polars as pl
import pytest
from hypothesis import settings
from moto.server import ThreadedMotoServer
from surveys import SETTINGS, survey
from tiny import make_encoder

import manyviews
from manyviews import cli as front_door
from manyviews_score.runtime import windows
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


@pytest.fixture(scope="session")
def answers(posts):
    return survey(posts)


@pytest.fixture(scope="session")
def joint_run(trainer, answers):
    """Of three questions."""
    return trainer(answers, **SETTINGS, model="table", layers=[1], context_tokens=[0])


@pytest.fixture(scope="session")
def joint(joint_run):
    return manyviews.export(joint_run, out=joint_run.folder.with_name("bundle")).folder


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


@pytest.fixture
def logs(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("manyviews"), "propagate", True)
    return caplog


@pytest.fixture
def score(cli, bundle, posts, monkeypatch):
    """Runs `score` in windows of 50 rows, on the example's posts unless told otherwise."""
    posts.write_parquet("posts.parquet")
    monkeypatch.setitem(windows._MOST_ROWS, "core", 50)

    def call(*options, source="posts.parquet"):
        named = {str(option).partition("=")[0] for option in options}
        usual = {"--bundle": bundle, "--device": "cpu"}
        defaults = [f"{name}={value}" for name, value in usual.items() if name not in named]
        return cli("score", "--input", source, *defaults, *options)

    return call


@pytest.fixture
def s3(monkeypatch):
    """A client of a local S3 server that has the empty bucket `posts`."""
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    settings = {
        "ACCESS_KEY_ID": "x",
        "SECRET_ACCESS_KEY": "x",
        "DEFAULT_REGION": "us-east-1",
        "EC2_METADATA_DISABLED": "true",
    }
    for name, value in (settings | {"ENDPOINT_URL": endpoint, "ENDPOINT_URL_S3": endpoint}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    urlopen(Request(f"{endpoint}/moto-api/reset", method="POST")).close()
    client = boto3.client("s3")
    client.create_bucket(Bucket="posts")
    yield client
    server.stop()
