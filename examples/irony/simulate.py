"""Simulate annotators for pairs.tsv and write the package's example files."""

import csv
import random
from itertools import product
from pathlib import Path

HERE = Path(__file__).resolve().parent
OUTPUT = HERE.parents[1] / "train" / "manyviews_train" / "example"
SEED = 7
HELD_OUT = 40
LABELS_PER_PAIR = 5
NOISE = 0.04
DAYS = 4
ANNOTATORS = [
    (f"sim{number:02d}", generation, region)
    for number, (generation, region, _) in enumerate(
        product(("younger", "older"), ("north", "south", "west"), range(3)), start=1
    )
]


def chance_of_ironic(style: str, generation: str, region: str) -> float:
    """Return the chance that an annotator of this group calls a reply of this style ironic."""
    return {
        "sarcasm": 0.93,
        "understatement": {"north": 0.90, "south": 0.12, "west": 0.45}[region],
        "hyperbole": {"younger": 0.85, "older": 0.15}[generation],
        "rhetorical": {"north": 0.35, "south": 0.35, "west": 0.88}[region],
        "praise": NOISE,
        "complaint": NOISE,
        "neutral": NOISE,
    }[style]


def chance_of_complaint(style: str, generation: str) -> float:
    """Return the chance that an annotator of this generation calls a reply of this style a complaint."""
    return {"complaint": 0.93, "sarcasm": {"younger": 0.25, "older": 0.75}[generation]}.get(style, NOISE)


def majority(style: str, rng: random.Random) -> str:
    judges = rng.sample(ANNOTATORS, LABELS_PER_PAIR)
    votes = sum(rng.random() < chance_of_ironic(style, *groups) for _, *groups in judges)
    return "ironic" if 2 * votes > LABELS_PER_PAIR else "not ironic"


def write_csv(name: str, header: list[str], rows: list[list[str]]) -> None:
    with (OUTPUT / name).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([header, *rows])
    print(f"{name}: {len(rows)} rows")


def main() -> None:
    with (HERE / "pairs.tsv").open(encoding="utf-8", newline="") as file:
        pairs = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    rng, complaint_rng = random.Random(SEED), random.Random(SEED + 1)

    # Even steps through the pairs sorted by style hold out each style in proportion to its size.
    by_style = sorted(range(len(pairs)), key=lambda index: (pairs[index]["style"], rng.random()))
    held_out = {by_style[step * len(pairs) // HELD_OUT] for step in range(HELD_OUT)}

    posts: list[list[str]] = []
    styles: list[str] = []
    annotations: list[list[str]] = []
    for index, pair in enumerate(pairs):
        post = [f"p{index + 1:03d}", pair["text"], pair["context"]]
        if index in held_out:
            posts.append([*post, f"2026-03-0{2 + len(posts) % DAYS}"])
            styles.append(pair["style"])
            continue
        for annotator, generation, region in sorted(rng.sample(ANNOTATORS, LABELS_PER_PAIR)):
            ironic = rng.random() < chance_of_ironic(pair["style"], generation, region)
            complains = complaint_rng.random() < chance_of_complaint(pair["style"], generation)
            label, complaint = "ironic" if ironic else "not ironic", "yes" if complains else "no"
            annotations.append([*post, label, annotator, generation, region, complaint])

    columns = ["id", "text", "context"]
    write_csv(
        "annotations.csv", [*columns, "label", "annotator", "generation", "region", "complaint"], annotations
    )
    write_csv("posts.csv", [*columns, "day"], posts)
    answers = [[post[0], majority(style, rng)] for post, style in zip(posts, styles, strict=True)]
    write_csv("answers.csv", ["id", "label"], answers)


if __name__ == "__main__":
    main()
