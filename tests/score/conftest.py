import json
from pathlib import Path

import pytest
from s3_server import s3_server  # noqa: F401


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
