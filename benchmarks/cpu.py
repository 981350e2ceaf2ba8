"""Whole jobs on the CPU, Parquet in to Parquet out, beside peers in the same run."""

import argparse
from pathlib import Path

from benchmarks.contest import SAME_ENCODER, Contest, add_arguments

PEERS = {  # and the environment of each
    "sentence-transformers-fp32": "torch",
    "sentence-transformers-bf16": "torch",
    "optimum-int8": "optimum",
    "openvino-int8": "torch",
}


def main():
    # Without the instructions, bfloat16 is emulated and far slower than float32.
    usual = [peer for peer in PEERS if "bf16" not in peer or "bf16" in Path("/proc/cpuinfo").read_text()]
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser, "artifacts/bench", repeats=3)
    parser.add_argument("--posts", type=int, default=300, help="for the 12-layer jobs; faster jobs get more")
    parser.add_argument("--peers", nargs="*", default=usual, choices=PEERS)
    args = parser.parse_args()
    contest = Contest(args, "cpu")
    for peer in args.peers:
        sizes = [8, 32] if peer.startswith("sentence") else [2, 4, 8]
        contest.peer(peer, f".venv-peers-{PEERS[peer]}/bin/python", args.posts, sizes, args.posts // 6)
    contest.ours(SAME_ENCODER, args.posts)
    contest.ours("roberta-base", 4 * args.posts)
    contest.ours("default", 12 * args.posts, "fp32")
    contest.ours("default", 12 * args.posts)
    contest.ours("fast", 32 * args.posts)
    print(contest.table())


if __name__ == "__main__":
    main()
