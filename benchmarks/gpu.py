"""Parity, then speed beside peers, on one GPU. It needs no network when the encoders are folders."""

import argparse
import subprocess
import sys
from contextlib import contextmanager
from statistics import median

from benchmarks.contest import MODELS, RELEASED, SAME_ENCODER, Contest, add_arguments
from manyviews.cli.summaries import describe_precisions

PEERS = ["sentence-transformers-fp16", "torch-sdpa", "torch-compile", "plain-onnxruntime"]


@contextmanager
def utilisation(device):
    """Yields a list that afterwards holds the GPU's busy percentages while it was at work."""
    samples = []
    if device == "cpu":
        yield samples
        return
    query = [
        "nvidia-smi",
        "-i",
        "0",
        "--query-gpu=utilization.gpu",
        "--format=csv,noheader,nounits",
        "-lms",
        "200",
    ]
    with subprocess.Popen(query, stdout=subprocess.PIPE, text=True) as watcher:
        try:
            yield samples
        finally:
            watcher.terminate()
        samples += [int(line) for line in watcher.stdout if int(line) > 5]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser, "artifacts/bench-gpu")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu rehearses the script")
    # EPIC's training posts recombine into fewer than six million distinct texts.
    parser.add_argument("--posts", type=int, default=4_000_000, help="a quarter of them for roberta-base")
    parser.add_argument("--peer-posts", type=int, default=150_000)
    parser.add_argument("--seed", type=int, default=1, help="of training, and so of the parity check's posts")
    parser.add_argument("--peers", nargs="*", default=PEERS)
    args = parser.parse_args(arguments)
    contest = Contest(args, args.device)
    for name in MODELS:
        bundle = contest.bundle(name, seed=args.seed)
        print(f"{name}\n{describe_precisions(bundle)}\n", flush=True)
    for name in MODELS:
        contest.input(count := args.posts // (4 if name in (SAME_ENCODER, RELEASED) else 1))
        with utilisation(args.device) as busy:
            row = contest.ours(name, count)
        row["label"] += f", GPU {median(busy):.0f}% busy" if busy else ""
    for peer in args.peers:
        contest.peer(peer, sys.executable, args.peer_posts, [256, 512, 1024], min(args.peer_posts, 16_384))
    print(contest.table())


if __name__ == "__main__":
    main()
