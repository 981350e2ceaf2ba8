"""Time and peak memory of `manyviews train` with default settings, each job in a process of its own."""

import argparse
import json
import sys
from pathlib import Path

from benchmarks.contest import run_json
from manyviews_score.format.text_tables import text_table
from manyviews_train.runs.run import Run

JOBS = {
    "epic": ("epic/train.parquet", ["perspective"]),
    "epic-no-perspective": ("epic/consensus.parquet", []),
    "hate-speech": ("hate-speech/train.parquet", ["perspective"]),
}
_JOB = """
import json, sys, manyviews
from benchmarks.timed_job import peak_mb
manyviews.train(**json.loads(sys.argv[1]))
print(json.dumps({"peak_mb": peak_mb()}))
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpora", type=Path, required=True, help="the folder that holds epic/")
    parser.add_argument("--work", type=Path, default=Path("artifacts/bench/training"))
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--cache", help="keeps the embeddings; give an empty folder for a true time")
    args = parser.parse_args()
    rows = []
    for name in args.jobs:
        data, by = JOBS[name]
        settings = {"data": str(args.corpora / data), "by": by, "out": str(args.work / name)}
        timing = run_json(sys.executable, "-c", _JOB, json.dumps(settings | {"cache": args.cache}))
        run = Run.open(args.work / name)
        posts, setting = run.posts(), run.models()[0].network.setting
        tokens = int(setting.tokenizer.encode(posts["text"], posts["context"]).passages.lengths.sum())
        counts = len(run.record.perspectives), len(posts), tokens, timing["wall"], timing["peak_mb"]
        rows.append([name, *(f"{count:,.0f}" for count in counts), str(setting)])
    print(text_table(["job", "perspectives", "posts", "tokens", "seconds", "peak MB", "chosen"], rows))


if __name__ == "__main__":
    main()
