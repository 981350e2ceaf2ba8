"""Annotations of several questions, whose answers follow planted words."""

import numpy as np
import polars as pl

# Each question's words, by label. They are in the tiny encoders' vocabularies.
CUES = {"rude": ["", "coffee"], "topic": ["dog", "train", "work"], "stars": ["never", "maybe", "always"]}
QUESTIONS = list(CUES)
SETTINGS = {
    "label_column": QUESTIONS,
    "by": ["group"],
    "per_question": {"stars": {"scale": "ordinal"}, "rude": {"long_posts": "max"}},
}
LEAN = 0.3  # group b's extra chance of calling a post rude


def filler(posts):
    words = posts["text"].str.extract_all(r"\b[a-z]{3,}\b").explode().value_counts(sort=False)
    cues = [cue for each in CUES.values() for cue in each]
    common = words.filter(~pl.col("text").is_in(cues)).sort("count", "text", descending=True)
    return common["text"].head(100).to_numpy()


def survey(posts, count=300, seed=0):
    """Six annotators in two groups judge every post. Nobody is asked for the stars of every third."""
    random, words = np.random.default_rng(seed), filler(posts)
    truth = {name: random.integers(len(cues), size=count) for name, cues in CUES.items()}
    truth["rude"] = (random.random(count) < 0.3).astype(int)
    texts = [
        " ".join([*random.choice(words, 3), *(CUES[name][truth[name][post]] for name in CUES)]).replace(
            "  ", " "
        )
        for post in range(count)
    ]
    rows = pl.DataFrame({"id": np.arange(count), "text": texts, **truth})
    rows = rows.join(pl.DataFrame({"annotator": list("uvwxyz"), "group": list("aaabbb")}), how="cross")
    leans = pl.Series(random.random(len(rows)) < LEAN) & (rows["group"] == "b")
    return rows.with_columns(
        rude=pl.when((pl.col("rude") == 1) | leans).then(pl.lit("yes")).otherwise(pl.lit("no")),
        topic=pl.col("topic").replace_strict(dict(enumerate(["pets", "travel", "jobs"]))),
        stars=pl.when(pl.col("id") % 3 > 0).then(pl.col("stars") + 1),
    )
