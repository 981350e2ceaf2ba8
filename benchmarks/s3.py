"""Reading from a local S3 server that adds 30 ms to each request, against release 0.3.0.

moto reads a whole object to answer each ranged GET, so its times mostly count requests. The part `ranges`
uses a stand-in that sends only the range, as S3 does. The part `disk` reads the same files without a server.
"""

import io
import logging
import os
import re
import subprocess
import sys
import tarfile
import time
from contextlib import contextmanager, suppress
from email.utils import formatdate
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import numpy as np
import polars as pl
import pyarrow.parquet as pq

from benchmarks.contest import run_json, run_parts

ROOT, RELEASE = Path(__file__).parents[1], "912c467"
DELAY_SECONDS, FILE_BYTES, POSTS = 0.03, 200_000_000, 2_500_000
# Runs under either release. Its arguments are the release's folder and the location.
READ = """
import json, sys, time
sys.path.insert(0, sys.argv[1])
from manyviews_score.io.readers.base import Needs
from manyviews_score.io.sources import find_source
from manyviews_score.io.tables import TableFile
from manyviews_score.options import TableFormat

(file,) = find_source(sys.argv[2]).files
started = time.perf_counter()
rows = sum(map(len, TableFile(file, TableFormat(), Needs("text")).windows(8192)))
seconds = time.perf_counter() - started
peak = next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(json.dumps({"rows": rows, "seconds": seconds, "peak_mb": peak / 1024}))
"""


class RangeHandler(SimpleHTTPRequestHandler):
    """S3's HEAD and ranged GET, on the files of a folder."""

    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(ConnectionError):  # a reader that has finished just exits
            super().handle()

    def do_GET(self):
        time.sleep(DELAY_SECONDS)
        path = Path(self.translate_path(self.path))
        size, asked = path.stat().st_size, re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        first, last = map(int, asked.groups()) if asked else (0, size - 1)
        self.send_response(206 if asked else 200)
        self.send_header("Content-Length", last + 1 - first)
        self.send_header("Last-Modified", formatdate(path.stat().st_mtime, usegmt=True))
        if asked:
            self.send_header("Content-Range", f"bytes {first}-{last}/{size}")
        self.end_headers()
        if self.command == "GET":
            with path.open("rb") as file:
                self.connection.sendfile(file, first, last + 1 - first)

    do_HEAD = do_GET


class RangeServer(ThreadingHTTPServer):
    request_queue_size = 128  # with the usual 5, a burst of connections waits a second to be tried again


@contextmanager
def serving(server):
    """Run the server, and point this process and its children at it."""
    endpoint = f"http://127.0.0.1:{server.server_port}"
    settings = {"ENDPOINT_URL": endpoint, "ENDPOINT_URL_S3": endpoint, "EC2_METADATA_DISABLED": "true"}
    settings |= {"ACCESS_KEY_ID": "x", "SECRET_ACCESS_KEY": "x", "DEFAULT_REGION": "us-east-1"}
    os.environ.update({f"AWS_{name}": value for name, value in settings.items()})
    Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()


def released(contest):
    folder = contest.work / "release-0.3.0"
    if not folder.exists():
        command = ["git", "-C", ROOT, "archive", RELEASE, "score"]
        archive = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
    return folder


def write_parquet(frame, path, group_rows):
    pq.write_table(frame.to_arrow().combine_chunks(), path, row_group_size=group_rows or len(frame))


def write_sized(path, posts, columns, write):
    """As many posts as fill FILE_BYTES, with random numbers in any further columns."""
    count = 50_000
    for _ in range(3):  # each try corrects the count by the size that it gave
        frame, random = posts.head(count), np.random.default_rng(0)
        numbers = {f"n{at}": random.random(len(frame)) for at in range(columns - frame.width)}
        write(frame.with_columns(**numbers), path)
        count = round(len(frame) * FILE_BYTES / path.stat().st_size)


def inputs(contest):
    """Each file's description and path."""
    (folder := contest.work / "s3" / "posts").mkdir(parents=True, exist_ok=True)
    kinds = [
        (f"Parquet, {columns} columns, {label}", f"{columns}-{rows}.parquet", columns, write)
        for columns in (3, 50)
        for label, rows in (("row groups of 10,000", 10_000), ("one row group", 0))
        for write in [partial(write_parquet, group_rows=rows)]
    ]
    kinds += [("CSV", "a.csv", 3, pl.DataFrame.write_csv)]
    kinds += [("JSON Lines", "a.jsonl", 3, pl.DataFrame.write_ndjson)]
    for label, name, columns, write in kinds:
        if not (path := folder / name).exists():
            write_sized(folder / "unfinished", pl.read_parquet(contest.input(POSTS)), columns, write)
            (folder / "unfinished").rename(path)
        yield f"{label}, {path.stat().st_size / 1e6:.0f} MB", path


def compared(contest, location):
    trees = released(contest), ROOT
    runs = [
        [run_json(sys.executable, "-c", READ, tree / "score", location) for tree in trees]
        for _ in range(contest.args.repeats)
    ]
    old, new = (min(each, key=lambda run: run["seconds"]) for each in zip(*runs, strict=True))
    assert old["rows"] == new["rows"]
    ratio = old["seconds"] / new["seconds"]
    return (
        f"{new['seconds']:.2f} s against {old['seconds']:.2f} s, {ratio:.1f} x 0.3.0; "
        f"peak {new['peak_mb']:,.0f} MB against {old['peak_mb']:,.0f}"
    )


def ranges(contest):
    handler = partial(RangeHandler, directory=contest.work / "s3")
    with serving(RangeServer(("127.0.0.1", 0), handler)):
        for label, path in inputs(contest):
            yield f"ranges: {label}: {compared(contest, f's3://posts/{path.name}')}"


def moto(contest):
    import boto3
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import make_server

    def delayed(*request):
        time.sleep(DELAY_SECONDS)
        return storage(*request)

    storage = DomainDispatcherApplication(create_backend_app)
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    with serving(make_server("127.0.0.1", 0, delayed, threaded=True)):
        client = boto3.client("s3")
        client.create_bucket(Bucket="posts")
        for label, path in inputs(contest):
            if path.suffix == ".parquet":
                named = {"Bucket": "posts", "Key": path.name}
                client.put_object(Body=path.read_bytes(), **named)
                started = time.perf_counter()
                client.get_object(Range="bytes=0-0", **named)["Body"].read()
                byte = f"a GET of one byte takes {1000 * (time.perf_counter() - started):.0f} ms"
                yield f"moto: {label}: {compared(contest, f's3://posts/{path.name}')}; {byte}"
                client.delete_object(**named)


def disk(contest):
    for label, path in inputs(contest):
        yield f"disk: {label}: {compared(contest, path)}"


if __name__ == "__main__":
    run_parts(__doc__, ranges, moto, disk)
