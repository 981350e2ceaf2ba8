"""Everything around the encoder on the CPU: start-up, latency, formats, memory and head types."""

import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import polars as pl

import manyviews
from benchmarks.contest import run_parts
from benchmarks.inputs import real_posts, recombined
from manyviews_score.runtime.engine import open_session


def seconds(work, repeats=1):
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return median(times)


def tiny_bundle(contest):
    """One layer of width 16 behind the real tokenizer, so that the pipeline is all that is left."""
    folder = contest.work / "tiny-encoder"
    if not folder.exists():
        import torch
        from transformers import AutoConfig, AutoModel, AutoTokenizer

        torch.manual_seed(0)
        shape = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 1, "num_hidden_layers": 1}
        AutoModel.from_config(AutoConfig.from_pretrained(contest.args.encoder, **shape)).save_pretrained(
            folder
        )
        AutoTokenizer.from_pretrained(contest.args.encoder).save_pretrained(folder)
    return contest.bundle("tiny", encoder=folder, layers=[1], context_tokens=[0])


def small(contest):
    instant = manyviews.Scorer(contest.bundle("instant"))
    yield "instant, Scorer.score of one post, ms", 1000 * seconds(lambda: instant.score(["Oh, great."]), 400)
    folder, score = contest.bundle("default").folder, Path(sys.executable).with_name("score")
    command = partial(subprocess.run, check=True, capture_output=True)
    ten = [score, "--input", contest.input(10), "--bundle", folder, "--overwrite"]
    yield "score on ten rows, s", seconds(lambda: command(ten), 3)
    yield "score --help, s", seconds(lambda: command([score, "--help"]), 5)
    scorer, post = manyviews.Scorer(folder), pl.read_parquet(contest.input(10)).head(1)
    ids = np.array(scorer.tokenizer.encode(post["text"], post["context"]).passages.to_lists())
    feed, texts = (
        {"input_ids": ids, "attention_mask": np.ones_like(ids)},
        post.select("text", "context").row(0),
    )
    yield "Scorer.score of one post, ms", 1000 * seconds(lambda: scorer.score(*texts), 40)
    for threads in (1, 2):
        bare = partial(
            open_session(scorer.bundle.graph(scorer.precision), "cpu", threads).run, ["probabilities"], feed
        )
        yield f"the bare call on {threads} thread(s), ms", 1000 * seconds(bare, 40)
    posts = pl.read_parquet(contest.input(600))
    sequences = scorer.tokenizer.encode(posts["text"], posts["context"]).passages
    yield "default, the graph alone, posts/s", 600 / seconds(lambda: scorer.engine.probabilities(sequences))
    yield "default, whole job, posts/s", contest.time_job(scorer.bundle, contest.input(600))["rate"]


def formats(contest):
    bundle, rows = tiny_bundle(contest), pl.read_parquet(contest.input(200_000))
    rows.write_csv(contest.work / "posts.csv")
    rows.write_ndjson(contest.work / "posts.jsonl")
    for path in (contest.input(200_000), contest.work / "posts.csv", contest.work / "posts.jsonl"):
        yield f"tiny, {path.suffix}, posts/s", contest.time_job(bundle, path)["rate"]
    scorer = manyviews.Scorer(bundle.folder, deduplicate=False)
    yield "tiny, Python API, posts/s", len(rows) / seconds(lambda: scorer.score(rows))
    other = real_posts(contest.args.corpora / "hate-speech/train.parquet")
    length = pl.col("text").str.len_chars()
    for name, chosen, count in (("short", length <= 60, 6000), ("long", length >= 400, 600)):
        recombined(other.filter(chosen), count).write_parquet(contest.work / "other.parquet")
        yield (
            f"fast, {name} posts, posts/s",
            contest.time_job(contest.bundle("fast"), contest.work / "other.parquet")["rate"],
        )


def memory(contest):
    rows = recombined(real_posts(contest.args.corpora / "hate-speech/train.parquet"), 5_000_000)
    for count in (500_000, 5_000_000):
        rows.head(count).write_parquet(contest.work / "huge.parquet", row_group_size=count)
        timing = contest.time_job(tiny_bundle(contest), contest.work / "huge.parquet")
        yield f"tiny, one row group of {count:,}, peak MB", timing["peak_mb"]


def heads(contest):
    for model in ("logistic", "svm", "forest", "xgboost"):
        settings = {"layers": [7], "context_tokens": [32], "validation": "holdout", "kernel": "rbf"}
        bundle = (
            contest.bundle("default")
            if model == "logistic"
            else contest.bundle(model, model=model, **settings)
        )
        timing = contest.time_job(bundle, contest.input(600))
        yield f"{model} heads in {timing['note']}, posts/s", timing["rate"]


if __name__ == "__main__":
    run_parts(__doc__, small, formats, memory, heads)
