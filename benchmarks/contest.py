"""What the CPU and GPU benchmarks share: the models, the contestants and the table."""

import json
import subprocess
import sys
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

import manyviews
from benchmarks.inputs import real_posts, recombined
from manyviews_score.format.aggregation import Verdicts
from manyviews_score.format.bundle import Bundle
from manyviews_score.format.text_tables import text_table
from manyviews_train.encoding.encoders import Encoder
from manyviews_train.fit.metrics import macro_f1
from manyviews_train.runs.run import Run

SAME_ENCODER = "same-encoder"
MODELS = {
    # The peers clean nothing, and take one linear head per perspective.
    SAME_ENCODER: {
        "layers": [1.0],
        "context_tokens": [200],
        "max_tokens": 200,
        "pooling": [["all"]],
        "clean": False,
        "learn_from": "majority",
    },
    "roberta-base": {},  # the peers' encoder, cut by the search: release 0.2.0's default
    "default": {},
    "fast": {"preset": "fast"},
}


def add_arguments(parser, work, repeats=1):
    parser.add_argument("--corpora", type=Path, required=True, help="the folder that holds epic/")
    parser.add_argument("--work", type=Path, default=Path(work), help="keeps models and inputs between runs")
    parser.add_argument("--encoder", default="FacebookAI/roberta-base", help="the peers'")
    parser.add_argument("--default-encoder")
    parser.add_argument("--fast-encoder")
    parser.add_argument("--cache", help="a folder of embeddings")
    parser.add_argument("--repeats", type=int, default=repeats, help="each job's best run of so many counts")


def run_json(*command):
    """The last line of a command's output, and its wall time."""
    started = time.perf_counter()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stderr[-1500:]}")
    return json.loads(done.stdout.splitlines()[-1]) | {"wall": time.perf_counter() - started}


@dataclass
class Contest:
    args: object
    device: str

    def __post_init__(self):
        self.work, self.rows = self.args.work, []
        self.work.mkdir(parents=True, exist_ok=True)
        self.train_file, self.test_file = (
            self.args.corpora / "epic" / f"{n}.parquet" for n in ("train", "test")
        )

    def bundle(self, name, **settings):
        run, bundle = self.work / name / "run", self.work / name / "bundle"
        settings = MODELS.get(name, {}) | settings
        if not run.exists():
            own = {"default": self.args.default_encoder, "fast": self.args.fast_encoder}
            encoder = own.get(name if name in MODELS else "default", self.args.encoder)
            usual = {"by": "perspective", "encoder": encoder, "cache": self.args.cache}
            manyviews.train(self.train_file, out=run, **usual | settings)
        return Bundle(bundle) if bundle.exists() else manyviews.export(run, out=bundle)

    def input(self, count):
        path = self.work / f"posts-{count}.parquet"
        if not path.exists():
            recombined(real_posts(self.train_file), count).write_parquet(path)
        return path

    def _tokens_per_post(self, bundle, path):
        posts = pl.read_parquet(path, n_rows=20_000)
        return bundle.tokenizer().encode(posts["text"], posts["context"]).lengths.mean()

    def _model(self, name):
        self.bundle(name)
        return Run.open(self.work / name / "run").model()

    def _add(self, label, name, path, timing, probabilities):
        """Accuracy is on the test posts, and error is against the same model in PyTorch fp32."""
        model, test, bundle = self._model(name), pl.read_parquet(self.test_file), self.bundle(name)
        exact = model.verdicts(
            model.network.features(test, cache=self.args.cache or str(self.work / "features"))
        )
        found = Verdicts(np.stack([1 - probabilities, probabilities], axis=-1), model.decision)
        tokens = timing["rate"] * self._tokens_per_post(bundle, path)
        errors = np.abs(found.probabilities - exact.probabilities)
        self.rows.append(
            timing
            | {
                "label": f"{label} ({timing['note']})",
                "tokens": tokens,
                "tflops": tokens * bundle.manifest.provenance.flops_per_token / 1e12,
                "f1": macro_f1(test["label"].to_numpy(), found.labels("sum-confidence")),
                "mean_error": float(errors.mean()),
                "worst_error": float(errors.max()),
                "equal": float((found.labels("sum-confidence") == exact.labels("sum-confidence")).mean()),
            }
        )
        print(json.dumps(self.rows[-1]), file=sys.stderr, flush=True)
        return self.rows[-1]

    def time_job(self, bundle, path, *options, output="scored.parquet"):
        command = [sys.executable, "-m", "benchmarks.timed_job", bundle.folder, path, self.work / output]
        runs = (run_json(*command, "--device", self.device, *options) for _ in range(self.args.repeats))
        return max(runs, key=lambda timing: timing["rate"])

    def ours(self, name, count, precision="auto"):
        bundle, path = self.bundle(name), self.input(count)
        timing = self.time_job(bundle, path, "--precision", precision)
        scored = manyviews.Scorer(bundle.folder, device=self.device, precision=precision).score(
            pl.read_parquet(self.test_file)
        )
        timing |= {"peer": False, "whole": count / timing["wall"]}
        return self._add(f"manyviews {name}", name, path, timing, scored.select("^p_.*$").to_numpy())

    @cached_property
    def _peer_files(self):
        """The encoder as a folder, and the heads with their calibrators folded in."""
        encoder, model = Encoder(self.args.encoder), self._model(SAME_ENCODER)
        folder, heads = self.work / "peer-encoder", self.work / "heads.npz"
        if not folder.exists():
            from transformers import AutoTokenizer

            encoder.load(encoder.depth(1.0)).save_pretrained(folder)
            AutoTokenizer.from_pretrained(self.args.encoder).save_pretrained(folder)
        head, calibrators = model.network.head, model.calibrators
        weights = head.weights[..., 1] * calibrators.slope
        bias = head.bias[:, 1] * calibrators.slope - head.centre @ weights + np.diff(calibrators.bias)[:, 0]
        np.savez(heads, weights=weights, bias=bias)
        return "--encoder", folder, "--heads", heads

    def peer(self, name, python, count, batch_sizes, tuning_rows):
        path, sample = self.input(count), self.work / "sample.parquet"
        real_posts(self.train_file).sample(128, seed=0, with_replacement=True).write_parquet(sample)
        timing = run_json(
            *(python, Path(__file__).with_name("peers.py"), name, *self._peer_files, "--input", path),
            *("--sample", sample, "--test", self.test_file, "--work", self.work, "--device", self.device),
            *("--batch-sizes", *batch_sizes, "--tuning-rows", tuning_rows, "--repeats", self.args.repeats),
        )
        probabilities = pl.read_parquet(self.work / f"{name}.test.parquet").select("^p_.*$").to_numpy()
        return self._add(name, SAME_ENCODER, path, timing | {"peer": True}, probabilities)

    def table(self):
        best = max((row["rate"] for row in self.rows if row["peer"]), default=None)
        header = ["job", "posts/s", "x best peer", "with start-up", "tokens/s", "TFLOP/s", "peak MB"]
        rows = [
            [
                *(row["label"], f"{row['rate']:,.1f}", f"{row['rate'] / best:.2f}" if best else ""),
                *(
                    f"{row['whole']:,.1f}" if "whole" in row else "",
                    f"{row['tokens']:,.0f}",
                    f"{row['tflops']:.2f}",
                ),
                *(f"{row['peak_mb']:,.0f}", f"{100 * row['f1']:.1f}", f"{row['mean_error']:.2g}"),
                *(f"{row['worst_error']:.2g}", f"{row['equal']:.1%}"),
            ]
            for row in self.rows
        ]
        return text_table([*header, "test F1", "mean error", "worst", "equal labels"], rows)
