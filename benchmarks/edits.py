"""Edits that should not matter, and how many labels each flips."""

import argparse
from string import ascii_lowercase

import polars as pl

import manyviews
from benchmarks.inputs import real_posts
from manyviews_score.format.text_tables import text_table

TEXT, CONTEXT = pl.col("text"), pl.col("context")


def _letters_from(first):
    """The text with a to z replaced by the alphabet that starts with this character."""
    return TEXT.str.replace_many(list(ascii_lowercase), [chr(ord(first) + step) for step in range(26)])


EDITS = {
    "a link at the end": TEXT + " https://t.co/Ab3dEf9hIj",
    "a link in the context": ("www.example.org/a " + CONTEXT).alias("context"),
    "other handles": TEXT.str.replace_all(r"(^|\s)@\w+", "${1}@someone_else7"),
    "each handle twice": TEXT.str.replace_all(r"(^|\s)(@\w+)", "${1}${2} ${2}"),
    "spaces doubled": TEXT.str.replace_all(" ", "  "),
    "zero-width spaces": TEXT.str.replace_all(" ", "\u200b "),
    "HTML entities": TEXT.str.replace_all("&", "&amp;").str.replace_all("'", "&#39;"),
    "RT @x: in front": ("RT @newsdesk: " + TEXT).alias("text"),
    "curly quotes": TEXT.str.replace_all("'", "’").str.replace_all('"([^"]*)"', "“$1”"),
    "Markdown quoting": TEXT.str.replace_all("(?m)^", "> "),
    "HTML paragraphs and links": pl.format(
        "<p>{}</p>", TEXT.str.replace(r"\w+", '<a href="https://a.org">$0</a>')
    ).alias("text"),
    "HTML line breaks": TEXT.str.replace_all(r"([.!?]) ([A-Z])", "$1<br><br>$2"),
    "Discord's mentions": TEXT.str.replace_all(r"(^|\s)@\w+(\s|$)", "${1}<@123456789012345678>${2}"),
    "bold letters": _letters_from("𝐚"),
    "full-width letters": _letters_from("ａ"),
    "a full stop added": TEXT.str.replace(r"(\w)$", "$1."),
    "a handle in front": pl.when(TEXT.str.starts_with("@")).then(TEXT).otherwise("@sam " + TEXT),
    "first letter's case": pl.when(TEXT.str.contains("^[A-Z]"))
    .then(TEXT.str.head(1).str.to_lowercase() + TEXT.str.slice(1))
    .otherwise(TEXT.str.head(1).str.to_uppercase() + TEXT.str.slice(1)),
    "no context": pl.lit(None, pl.String).alias("context"),
}


def measure(scorer, posts):
    """Per edit, over the posts that it changes: count, flips, flagged before and after, largest move."""
    before, positive = scorer.score(posts), scorer.manifest.labels[-1]
    for name, edit in EDITS.items():
        edited = posts.with_columns(edit)
        changed = edited["text"].ne_missing(posts["text"]) | edited["context"].ne_missing(posts["context"])
        if changed.any():
            old, new = before.filter(changed), scorer.score(edited.filter(changed))
            flagged = [side["prediction"].eq_missing(positive).mean() for side in (old, new)]
            move = (old["probability"] - new["probability"]).abs().max()
            yield name, len(old), old["prediction"].ne_missing(new["prediction"]).mean(), *flagged, move


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", help="of a two-class model")
    parser.add_argument("data")
    parser.add_argument("--posts", type=int, default=300)
    args = parser.parse_args(arguments)
    posts = real_posts(args.data)
    results = measure(manyviews.Scorer(args.bundle), posts.sample(min(args.posts, len(posts)), seed=0))
    rows = [[name, n, *(f"{s:.1%}" for s in shares), f"{move:.3f}"] for name, n, *shares, move in results]
    print(text_table(["edit", "posts", "flipped", "flagged before", "after", "largest move"], rows))


if __name__ == "__main__":
    main()
