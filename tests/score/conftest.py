import json
from pathlib import Path

import pytest
from planted import planted_posts
from s3_server import s3_server, server  # noqa: F401

import manyviews


@pytest.fixture
def land(posts):
    def write(day, lake="lake/day={}"):
        (path := Path(lake.format(day), "part.parquet")).parent.mkdir(parents=True, exist_ok=True)
        posts[20 * day : 20 * day + 20].write_parquet(path)

    return write


@pytest.fixture
def night(score, land):
    """Scores a lake of three days into `out`. Its summary has the exit status and messages too."""
    for day in range(3):
        land(day)

    def run(*options, source="lake", output="out"):
        result = score("--json", "--output", output, *options, source=source)
        return json.loads(result.out or "{}") | {"exit": result.status, "err": result.err}

    return run


@pytest.fixture(scope="session")
def cue_bundle(trainer):
    """A token table that flags the planted cue."""
    run = trainer(planted_posts(), by=[], model="table", layers=[1])
    return manyviews.export(run, out=run.folder.with_name("bundle")).folder


@pytest.fixture(scope="session")
def cue_scorer(cue_bundle):
    return manyviews.Scorer(cue_bundle, device="cpu")
