"""Every --data and --input is read, once."""

import json
from pathlib import Path

import polars as pl
import pytest

import manyviews
from manyviews import ManyviewsError
from manyviews_score.io.tables import concat_exactly
from manyviews_train.config import EXAMPLE_DATA, given_settings, make_config
from manyviews_train.data.annotations import read_annotations
from manyviews_train.runs.run import Run

BOTH = "--data", "jan.csv", "--data", "feb.parquet"


@pytest.fixture
def months(cli, annotations, posts):
    """The example's posts in two halves, as frames and as files."""
    early = pl.col("id").is_in(posts["id"].head(len(posts) // 2).implode())
    jan, feb = annotations.filter(early), annotations.filter(~early)
    jan.write_csv("jan.csv")
    feb.write_parquet("feb.parquet")
    return jan, feb


def read(data, **settings):
    return read_annotations(make_config(given_settings(None, {"data": data, "by": ["region"]} | settings)))


def votes(found):
    """Each judgement, whatever the order of the rows and the posts' ids."""
    judged = found.judgements.with_columns(*found.traits, text=found.posts["text"][found.judgements["post"]])
    return len(found.posts), sorted(judged.select("text", "annotator", "label", "weight", "region").rows())


def with_post_numbers(table):
    return table.with_columns(id=pl.col("id").rank("dense"))


def with_row_numbers(table):
    return table.drop("id").with_row_index("id")


def as_lists(table):
    judgement = pl.struct("annotator", "label", "region")
    return table.group_by("id", "text", "context", maintain_order=True).agg(votes=judgement)


def in_capitals(table):
    return table.rename(str.upper)


def unchanged(table):
    return table


@pytest.mark.parametrize(
    "changes",
    [
        (unchanged, unchanged),
        (with_post_numbers, with_post_numbers),
        (with_row_numbers, with_row_numbers),
        (unchanged, with_row_numbers),
        (unchanged, as_lists),
        (unchanged, in_capitals),
    ],
    ids=lambda changes: "-".join(change.__name__ for change in changes),
)
def test_files_that_differ_in_form_are_read_as_one(months, changes):
    jan, feb = (change(month) for change, month in zip(changes, months, strict=True))
    jan.write_csv("jan.csv")
    feb.write_parquet("feb.parquet")
    assert votes(read(["jan.csv", Path("feb.parquet")])) == votes(read(EXAMPLE_DATA))


ID_FORMS = {
    "absent": lambda table: table.drop("id"),
    "blank": lambda table: table.with_columns(id=None),
    "floats": lambda table: table.cast({"id": pl.Float64, "annotator": pl.Float64}),
    "short floats": lambda table: table.cast({"id": pl.Float32, "annotator": pl.Float32}),
    "floats as text": lambda table: table.with_columns(pl.col("id", "annotator").cast(float).cast(str)),
    "text": lambda table: table.cast({"id": pl.String, "annotator": pl.String}),
    "unsigned": lambda table: table.cast({"id": pl.UInt64, "annotator": pl.UInt64}),
}


@pytest.mark.parametrize("form", ID_FORMS)
@pytest.mark.parametrize("data", [["a.parquet", "b.parquet"], ["b.parquet", "a.parquet"], "*.parquet"])
def test_a_post_that_several_files_share_stays_one(cli, annotations, form, data):
    whole = annotations.with_columns(pl.col("id", "annotator").rank("dense").cast(pl.Int64))
    whole.write_csv("whole.csv")
    whole.filter(region="north").write_parquet("a.parquet")
    ID_FORMS[form](whole.filter(pl.col("region") != "north")).write_parquet("b.parquet")
    assert votes(read(data)) == votes(read("whole.csv"))


@pytest.mark.parametrize("other", [pl.Float64, pl.UInt64, pl.String])
def test_no_id_is_rounded_to_fit_another_files_type(other):
    frames = [pl.DataFrame({"id": [2**60 + 1]}), pl.DataFrame({"id": [7, None]}).cast(other)]
    assert concat_exactly(frames)["id"].cast(str).to_list() == [str(2**60 + 1), "7", None]


def test_labels_and_ids_of_different_types_mean_the_same(months):
    ironic, person = pl.col("label") == "ironic", pl.col("annotator").rank("dense") + 2**60
    jan, feb = months
    jan.with_columns(label=ironic.cast(int), annotator=person).write_csv("jan.csv")
    feb.with_columns(label=ironic, annotator=person).write_parquet("feb.parquet")
    found = read(["jan.csv", "feb.parquet"])
    assert len(found.labels.names) == 2
    assert found.judgements["annotator"].n_unique() == pl.concat(months)["annotator"].n_unique()


@pytest.mark.parametrize("again", ["jan.csv", "./jan.csv", "j*.csv", ".", "feb.parquet"])
def test_a_file_that_is_named_twice_is_read_once(months, again):
    assert votes(read(["jan.csv", "feb.parquet", again])) == votes(read(EXAMPLE_DATA))


@pytest.mark.parametrize("column", ["text", "label"])
def test_a_file_without_a_needed_column_is_named(months, column):
    months[1].rename({column: "other"}).write_parquet("feb.parquet")
    with pytest.raises(ManyviewsError, match=rf"feb\.parquet: There is no column '{column}'"):
        read(["jan.csv", "feb.parquet"])


@pytest.mark.parametrize("column", ["context", "annotator", "region"])
def test_a_file_without_an_optional_column_gets_a_warning(months, logs, column):
    months[1].drop(column).write_parquet("feb.parquet")
    assert len(read(["jan.csv", "feb.parquet"]).judgements) == sum(map(len, months))
    assert f"no column '{column}' in feb.parquet" in logs.text


@pytest.mark.parametrize(
    ("data", "message"),
    [([], "--data"), (["jan.csv", "mar.csv"], "mar.csv: It does not exist"), ([1], "Pass a path")],
)
def test_a_bad_list_is_refused(months, data, message):
    with pytest.raises(ManyviewsError, match=message):
        manyviews.groups(data)


def test_a_config_files_list_starts_at_its_folder(cli, months, annotations):
    Path("configs").mkdir()
    Path("configs/my.toml").write_text('data = ["../jan.csv", "../feb.parquet"]')
    assert manyviews.groups(config="configs/my.toml").judgements == len(annotations)


def test_groups_evaluate_and_compare_read_all(cli, months, annotations, posts, bundle, encoder):
    assert json.loads(cli("groups", *BOTH, "--json").out)["judgements"] == len(annotations)
    whole = manyviews.evaluate(EXAMPLE_DATA, bundle=bundle)
    split = json.loads(cli("evaluate", *BOTH, "--bundle", bundle, "--json").out)
    assert (split["posts"], split["macro_f1"]) == (whole.posts, pytest.approx(whole.macro_f1))
    Path("my.toml").write_text("layers = [1]\ncontext_tokens = [0]")
    quick = "--config", "my.toml", "--model", "logistic", "--seeds", 1, "--encoder", encoder, "--json"
    compared = json.loads(cli("compare", *BOTH, "--test", EXAMPLE_DATA, *quick).out)
    assert f"{whole.posts} " in " ".join(compared["notes"] + compared["verdict"])


@pytest.mark.slow
def test_training_data_may_grow_without_overwrite_but_not_shrink(cli, months, posts, encoder):
    def train(*data):
        return cli("train", *data, "--preset", "instant", "--encoder", encoder)

    for data in (BOTH[:2], BOTH, (*BOTH[2:], *BOTH[:2])):
        assert train(*data).status == cli("export").status == 0
    assert len(Run.open("artifacts/run").posts()) == len(posts)
    refused = train(*BOTH[2:])
    assert (refused.status, "other data (feb.parquet, jan.csv)" in refused.err) == (2, True)


def test_prevalence_and_sample_read_every_input_once(cli, scorer, posts):
    scored = scorer.score(posts)
    scored.head(100).write_parquet("jan.parquet")
    scored.slice(100).write_csv("feb.csv")
    inputs = "--input", "jan.parquet", "--input", "feb.csv", "--input", "./jan.parquet"
    (whole,), (split,) = manyviews.prevalence(scored), json.loads(cli("prevalence", *inputs, "--json").out)
    assert (split["posts"], split["model_share"]) == (whole["posts"], pytest.approx(whole["model_share"]))
    assert cli("sample", *inputs, "--size", 60, "--output", "sample.csv").status == 0
    assert pl.read_csv("sample.csv", infer_schema=False)["id"].equals(manyviews.sample(scored, 60)["id"])


def test_inputs_whose_ids_start_again_are_named(cli, scorer, posts):
    scored = scorer.score(posts)
    for month in ("jan", "feb"):
        Path(month).mkdir()
        scored.write_parquet(f"{month}/part.parquet")
    with pytest.raises(ManyviewsError, match=r"jan/part\.parquet and \S*feb/part\.parquet"):
        manyviews.sample(["jan", "feb"], 10)
