"""The share of each corpus that a run finds unfamiliar, as it is and with ten hashtags. No encoder runs."""

import argparse
from pathlib import Path

import numpy as np
import polars as pl

from manyviews_score.format.text_tables import text_table
from manyviews_train.runs.run import Run

ENGLISH = [
    *("epic/test", "hate-speech/test", "csc/dev", "popquorn/annotations", "convabuse/test"),
    *("goemotions/dev", "crehate/dev", "hatemoji/dev"),
]


def with_hashtags(texts, hashtags):
    drawn = np.random.default_rng(0).choice(hashtags, (len(texts), 10))
    return texts + pl.Series([" " + " ".join(row) for row in drawn])


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--corpora", type=Path, required=True, help="the folder that holds epic/")
    args = parser.parse_args(arguments)
    model = Run.open(args.run).models()[0]
    tokenizer = model.network.setting.tokenizer
    corpora = {name: pl.read_parquet(args.corpora / f"{name}.parquet") for name in ENGLISH}
    multipico = pl.read_parquet(args.corpora / "multipico/annotations.parquet").sort("language")
    corpora |= {"multipico/dev, not English": multipico.filter(pl.col("language") != "en")}
    corpora |= {f"  {code}": part for (code,), part in multipico.group_by("language", maintain_order=True)}
    tweets = pl.read_parquet(args.corpora / "hate-speech/train.parquet")["text"]
    hashtags = tweets.str.extract_all(r"#[A-Za-z]\w+").explode().drop_nulls().unique().sort()

    def unfamiliar(texts):
        strangeness = model.familiarity.of(tokenizer.encode(texts), tokenizer.preprocessing)
        return f"{(strangeness > model.familiarity.limit).mean():.1%}"

    rows = []
    for name, table in corpora.items():
        texts = table.unique("id", maintain_order=True)["text"]
        rows.append([name, f"{len(texts):,}", unfamiliar(texts), unfamiliar(with_hashtags(texts, hashtags))])
    print(text_table(["corpus", "posts", "unfamiliar", "with ten hashtags"], rows))


if __name__ == "__main__":
    main()
