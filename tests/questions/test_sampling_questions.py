"""`sample` and `prevalence` on made-up scores of several questions."""

import json

import numpy as np
import polars as pl
import pytest

import manyviews
from manyviews import ManyviewsError
from manyviews_score.answers.scored import Scored
from manyviews_score.io.readers.base import Needs
from manyviews_score.io.tables import read_whole
from manyviews_score.options import TableFormat

POSTS = 600
CLASSES = {"rude": ["0", "1"], "topic": ["jobs", "pets", "travel"], "stars": ["1", "2", "3"]}


def scores(classes=CLASSES):
    random = np.random.default_rng(0)
    columns = {"id": np.arange(POSTS).astype(str), "text": [f"Post {number}" for number in range(POSTS)]}
    for name, labels in classes.items():
        shares = random.dirichlet(np.ones(len(labels)), POSTS)
        ends = {1: ""} if len(labels) == 2 else dict(enumerate(f"_{label}" for label in labels))
        columns[f"{name}_prediction"] = np.array(labels)[shares.argmax(axis=1)]
        for stem in ("probability", "p_group_a", "p_group_b"):
            columns |= {f"{name}_{stem}{end}": shares[:, place] for place, end in ends.items()}
    return pl.DataFrame(columns | {"status": ["ok"] * POSTS})


def filled(sample, scored, names):
    """With the model's predictions as the labels."""
    rows = sample["id"].cast(int)
    answers = {name: scored[f"{name}_prediction"].gather(rows) for name in names}
    return pl.DataFrame(sample.to_dict() | answers)


@pytest.mark.parametrize(
    ("positive", "named"), [("pets", "topic"), ("pets,jobs", "topic"), ([2, 3], "stars"), (1, "stars")]
)
def test_positive_is_for_the_questions_that_it_names(positive, named):
    scored = scores()
    sample = manyviews.sample(scored, 100, positive=positive)
    assert not sample.equals(manyviews.sample(scored, 100))
    cells = manyviews.prevalence(scored, labelled=filled(sample, scored, CLASSES), positive=positive)
    assert [cell["question"] for cell in cells] == ["rude", named]


def test_positive_may_name_classes_of_several_questions():
    scored = scores()
    sample = filled(manyviews.sample(scored, 100, positive="pets,2,3"), scored, CLASSES)
    alone = [
        manyviews.prevalence(scored, labelled=sample, questions=name, positive=positive)[0]
        for name, positive in {"rude": None, "topic": "pets", "stars": "2,3"}.items()
    ]
    assert manyviews.prevalence(scored, labelled=sample, positive="pets,2,3") == alone


@pytest.mark.parametrize("joined", ["rude;spam", "spam, rude", "[rude, spam]", "{rude}"])
def test_a_cell_that_lists_the_positive_label_never_counts_as_negative(joined):
    scored = scores({"rude": ["0", "1"], "spam": ["0", "1"]})
    sample = manyviews.sample(scored, 60)

    def share(second, positive):
        labelled = sample.with_columns(rude=pl.Series(["rude", second, "none"] * 20))
        return manyviews.prevalence(scored, labelled=labelled, questions="rude", positive=positive)[0][
            "share"
        ]

    with pytest.raises(ManyviewsError, match="Lists of labels are not read"):
        share(joined, "rude")
    assert share(joined, ["rude", joined]) == share("rude", "rude")


def test_a_cell_that_equals_the_list_of_positives_is_refused():
    scored = scores({"rude": ["0", "1"], "spam": ["0", "1"]})
    labelled = manyviews.sample(scored, 60).with_columns(rude=pl.Series(["a", "b", "a,b", "none"] * 15))
    with pytest.raises(ManyviewsError, match="Lists of labels are not read"):
        manyviews.prevalence(scored, labelled=labelled, questions="rude", positive="a,b")


def test_rows_that_are_not_labelled_yet_are_reported_once(logs):
    names = ["a", "b", "c", "d"]
    scored = scores({name: ["0", "1"] for name in names})
    sample, row = filled(manyviews.sample(scored, 100), scored, names), pl.row_index()
    sample = sample.with_columns(pl.when(row < 90).then(pl.col("a", "b", "c")), d=pl.when(row < 80).then("d"))
    manyviews.prevalence(scored, labelled=sample)
    said = [message.partition(" row(s)")[0] for message in logs.messages if "Left out" in message]
    assert said == ["For all but 'd': Left out 10", "For 'd': Left out 20"]


@pytest.mark.parametrize("command", [manyviews.prevalence, lambda *a, **k: manyviews.sample(*a, 9, **k)])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"positive": "pets,jobz"}, "--positive names 'jobz'"),
        ({"positive": "0"}, "--positive names '0'.* pick it with --question"),
        ({"positive": "pets", "questions": "stars"}, "^The positive class 'pets'"),
        ({"positive": "pest", "questions": ["topic", "stars"]}, "--positive names 'pest'"),
    ],
)
def test_a_slip_in_positive_is_refused(command, options, message):
    with pytest.raises(ManyviewsError, match=message):
        command(scores(), **options)


PATTERN = "^a.*$"  # Polars takes such a name for a regular expression


@pytest.mark.parametrize("kind", ["csv", "xlsx", "jsonl", "parquet"])
def test_a_question_may_be_named_like_a_pattern(kind, tmp_path):
    def figures(name, folder):
        folder.mkdir()
        scored = scores({name: ["0", "1"], "spam": ["0", "1"]})
        manyviews.sample(scored, 20, output=folder / f"first.{kind}")
        second = manyviews.sample(scored, 60, output=folder / f"second.{kind}")
        assert name in read_whole(folder / f"second.{kind}", TableFormat(), Needs("id")).columns
        assert len(manyviews.sample(scored, POSTS, earlier=second)) == POSTS - 60
        cells = manyviews.prevalence(scored, labelled=filled(second, scored, [name, "spam"]))
        assert [cell.pop("question") for cell in cells] == [name, "spam"]
        return cells

    assert figures(PATTERN, tmp_path / "a") == figures("plain", tmp_path / "b")


@pytest.mark.parametrize("in_file", [False, True])
def test_a_column_of_the_posts_may_be_named_like_a_pattern(in_file, tmp_path):
    frame = pl.DataFrame(scores().to_dict() | {PATTERN: [f"{number:03}" for number in range(POSTS)]})
    frame.write_parquet(path := tmp_path / "scored.parquet")
    scored = path if in_file else frame
    sample = manyviews.sample(scored, 60, keep=PATTERN, id_column=PATTERN, text_column=PATTERN)
    assert sample[PATTERN].to_list() == sample["id"].to_list()
    labelled = filled(sample, frame, ["rude"])
    assert manyviews.prevalence(scored, labelled=labelled, id_column=PATTERN, questions="rude")[0]["share"]
    assert manyviews.prevalence(scored, by=PATTERN, questions="rude")[1][PATTERN] == "001"


@pytest.mark.parametrize(
    "write", [list, json.dumps, repr, lambda given: repr(tuple(given)), ";".join, ", ".join]
)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"questions": "rude"},
        {"questions": "rude", "label_column": "tags"},
        {"questions": "rude", "label_column": "tags", "positive": "rude"},
    ],
)
def test_lists_of_labels_are_refused_with_what_to_do(write, options):
    scored = scores({"rude": ["0", "1"], "spam": ["0", "1"]})
    tags = pl.Series(list(map(write, [["rude"], ["spam"], ["rude", "spam"]] * 20)))
    with pytest.raises(ManyviewsError, match="give each question a column of its name"):
        manyviews.prevalence(scored, labelled=manyviews.sample(scored, 60).with_columns(tags=tags), **options)


@pytest.mark.parametrize(("kind", "passes"), [("no sample", 2), ("keys", 2), ("no keys", 3)])
def test_questions_share_each_pass_and_keep_their_own_figures(kind, passes, monkeypatch):
    names = ["rude", "spam", "ironic"]
    scored = scores({name: ["0", "1"] for name in names})
    sample = filled(manyviews.sample(scored, 200), scored, names)
    sample = sample.with_columns(rude=pl.when(pl.row_index() < 170).then("rude"))
    labelled = {"no sample": None, "keys": sample, "no keys": sample.drop("sample_key")}[kind]
    options = {"labelled": labelled, "weights": {"group": {"a": 1, "b": 3}}}
    alone = [manyviews.prevalence(scored, questions=name, **options)[0] for name in names]
    made, windows = [], Scored.windows
    monkeypatch.setattr(Scored, "windows", lambda *given: made.append(1) or windows(*given))
    assert manyviews.prevalence(scored, **options) == alone
    assert len(made) == passes  # ids, scores, and texts where no key vouches for a post
