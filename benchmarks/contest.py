"""What the CPU and GPU benchmarks share: the models, the contestants and the table."""

import argparse
import json
import subprocess
import sys
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl
from transformers import AutoTokenizer

import manyviews
from benchmarks.inputs import other_posts, real_posts, recombined
from manyviews_score.format.aggregation import Verdicts
from manyviews_score.format.bundle import Bundle
from manyviews_score.format.text_tables import text_table
from manyviews_train.encoding.encoders import Encoder
from manyviews_train.fit.metrics import auc, macro_f1
from manyviews_train.runs.run import Run

SAME_ENCODER, RELEASED = "same-encoder", "roberta-base"
MODELS = {
    # The peers clean nothing, and take one linear head per perspective.
    SAME_ENCODER: {
        "layers": [1.0],
        "context_tokens": [200],
        "max_tokens": 200,
        "long_posts": "truncate",
        "pooling": [["all"]],
        "clean": False,
        "learn_from": "majority",
    },
    RELEASED: {"layers": [0.5], "context_tokens": [32], "clean": False},  # release 0.2.0's default model
    "default": {},
    "fast": {"preset": "fast"},
    "taught": {"preset": "fast"},
    "instant": {"preset": "instant"},
}
_COLUMNS = {
    "job": ("label", "{}"),
    "posts/s": ("rate", "{:,.1f}"),
    "x 12-layer peer": ("peers", "{:,.2f}"),
    "x 0.2.0": ("releases", "{:,.2f}"),
    "with start-up": ("whole", "{:,.1f}"),
    "peak MB": ("peak_mb", "{:,.0f}"),
    "test F1": ("f1", "{:.3f}"),
    "AUC": ("auc", "{:.3f}"),
    "mean error": ("mean_error", "{:.2g}"),
    "equal labels": ("equal", "{:.1%}"),
}


def add_arguments(parser, work, repeats=1):
    parser.add_argument("--corpora", type=Path, required=True, help="the folder that holds epic/")
    parser.add_argument("--work", type=Path, default=Path(work), help="keeps models and inputs between runs")
    parser.add_argument("--encoder", default="FacebookAI/roberta-base", help="the peers'")
    for name in ("default", "fast", "teacher"):
        parser.add_argument(f"--{name}-encoder")
    parser.add_argument("--cache", help="a folder of embeddings")
    parser.add_argument("--repeats", type=int, default=repeats, help="each job's best run of so many counts")
    parser.add_argument("--python", default=sys.executable, help="the one that scores with manyviews")


def run_json(*command):
    """The last line of a command's output, and its wall time."""
    started = time.perf_counter()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stderr[-1500:]}")
    return json.loads(done.stdout.splitlines()[-1]) | {"wall": time.perf_counter() - started}


def save_encoder(encoder, work):
    """As a folder that the peers load."""
    if not (folder := work / "peer-encoder").exists():
        encoder.load(encoder.depth(1.0)).save_pretrained(folder)
        AutoTokenizer.from_pretrained(encoder.source).save_pretrained(folder)
    return folder


@dataclass
class Contest:
    args: object
    device: str
    corpus: str = "epic"

    def __post_init__(self):
        self.work, self.rows = self.args.work / self.corpus, []
        self.work.mkdir(parents=True, exist_ok=True)
        self.train_file, self.test_file = (
            self.args.corpora / self.corpus / f"{n}.parquet" for n in ("train", "test")
        )

    def _usual(self, name):
        args, encoders = self.args, dict.fromkeys([SAME_ENCODER, RELEASED], self.args.encoder)
        encoders |= dict.fromkeys(["fast", "taught", "instant"], args.fast_encoder)
        usual = {
            "by": "perspective",
            "encoder": encoders.get(name, args.default_encoder),
            "cache": args.cache,
        }
        if name == "taught":
            other_posts(args.corpora).write_parquet(unlabelled := self.work / "unlabelled.parquet")
            usual |= {"unlabelled": unlabelled, "teacher_encoder": args.teacher_encoder}
        return usual | MODELS.get(name, {})

    def bundle(self, name, **settings):
        run, bundle = self.work / name / "run", self.work / name / "bundle"
        if not run.exists():
            manyviews.train(self.train_file, out=run, **self._usual(name) | settings)
        return Bundle(bundle) if bundle.exists() else manyviews.export(run, out=bundle)

    def input(self, count):
        path = self.work / f"posts-{count}.parquet"
        if not path.exists():
            recombined(real_posts(self.train_file), count).write_parquet(path)
        return path

    def _model(self, name):
        self.bundle(name)
        return Run.open(self.work / name / "run").models()[0]

    def add(self, label, timing, figures):
        self.rows.append(timing | figures | {"label": label})
        print(json.dumps(self.rows[-1]), file=sys.stderr, flush=True)
        return self.rows[-1]

    def _accuracy(self, name, probabilities, with_errors):
        """On the test posts. Errors are against the same model in PyTorch fp32."""
        model, test = self._model(name), pl.read_parquet(self.test_file)
        read = np.isfinite(probabilities).all(axis=1)
        found = Verdicts(np.stack([1 - probabilities, probabilities], axis=-1)[read], model.decision)
        labels, truth = found.labels("sum-confidence"), test["label"].to_numpy()[read]
        figures = {"f1": macro_f1(truth, labels), "auc": auc(truth, found.probability)}
        if with_errors:
            exact = model.read(test.filter(read), cache=str(self.work / "features"))
            figures["mean_error"] = float(np.abs(found.probabilities - exact.probabilities).mean())
            figures["equal"] = float((labels == exact.labels("sum-confidence")).mean())
        return figures

    def time_job(self, bundle, path, *options, output="scored.parquet"):
        command = [self.args.python, "-m", "benchmarks.timed_job", bundle.folder, path, self.work / output]
        runs = (run_json(*command, "--device", self.device, *options) for _ in range(self.args.repeats))
        return max(runs, key=lambda timing: timing["rate"])

    def ours(self, name, count, trained_in=None):
        """A model that was trained in another contest is timed on this one's posts, without an accuracy."""
        bundle, figures = (trained_in or self).bundle(name), {}
        timing = self.time_job(bundle, self.input(count))
        if not trained_in:
            scorer = manyviews.Scorer(bundle, device=self.device, precision=timing["note"])
            said = scorer.score(pl.read_parquet(self.test_file)).select("^p_.*$").to_numpy()
            figures = self._accuracy(name, said, with_errors=name == SAME_ENCODER)
        timing |= {"name": name, "whole": count / timing["wall"]}
        return self.add(f"manyviews {name} ({timing['note']})", timing, figures)

    @cached_property
    def _peer_files(self):
        """The encoder as a folder, and the heads with their calibrators folded in."""
        folder, heads = save_encoder(Encoder(self.args.encoder), self.work), self.work / "heads.npz"
        model = self._model(SAME_ENCODER)
        head, calibrators = model.network.head, model.calibrators
        weights = head.weights[..., 1] * calibrators.slope
        bias = head.bias[:, 1] * calibrators.slope - head.centre @ weights + np.diff(calibrators.bias)[:, 0]
        np.savez(heads, weights=weights, bias=bias)
        return "--encoder", folder, "--heads", heads

    def peer(self, name, python, count, batch_sizes, tuning_rows, trained_in=None):
        home = trained_in or self
        sample = home.work / "sample.parquet"
        real_posts(home.train_file).sample(128, seed=0, with_replacement=True).write_parquet(sample)
        timing = run_json(
            *(python, Path(__file__).with_name("peers.py"), name, *home._peer_files),
            *("--input", self.input(count), "--sample", sample, "--work", home.work, "--device", self.device),
            *("--batch-sizes", *batch_sizes, "--tuning-rows", tuning_rows, "--repeats", self.args.repeats),
            *(() if trained_in else ("--test", self.test_file)),
        )
        figures = {}
        if not trained_in:
            said = pl.read_parquet(self.work / f"{name}.test.parquet").select("^p_.*$").to_numpy()
            figures = self._accuracy(SAME_ENCODER, said, with_errors=True)
        return self.add(f"{name} ({timing['note']})", timing | {"peer": True}, figures)

    def table(self):
        peer = max((row["rate"] for row in self.rows if row.get("peer")), default=np.nan)
        released = max((row["rate"] for row in self.rows if row.get("name") == RELEASED), default=np.nan)
        rows = [row | {"peers": row["rate"] / peer, "releases": row["rate"] / released} for row in self.rows]
        cells = [
            [form.format(row[key]) if key in row else "" for key, form in _COLUMNS.values()] for row in rows
        ]
        return text_table(list(_COLUMNS), cells)


def run_parts(description, *parts):
    """The command line of a benchmark whose parts each take a contest and yield lines."""
    named = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    add_arguments(parser, "artifacts/bench")
    parser.add_argument("--parts", nargs="+", choices=named, default=list(named))
    args = parser.parse_args()
    for name in args.parts:
        for line in named[name](Contest(args, "cpu")):
            print(line if isinstance(line, str) else "{}: {:,.2f}".format(*line), flush=True)
