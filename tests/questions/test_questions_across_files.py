"""Files that are read together: which differences between them are allowed, and which are refused."""

import polars as pl
import pytest
from ticks import COLUMNS, EXPECTED, LABELS, LISTS, TEXTS, judgements, read

from manyviews import ManyviewsError


def files_of(folder, *tables):
    for number, table in enumerate(tables):
        table.write_parquet(folder / f"{number}.parquet")
    return sorted(folder.iterdir())


def test_files_may_answer_different_questions(tmp_path):
    COLUMNS.drop("rude", "spam").write_csv(tmp_path / "a.csv")
    COLUMNS.drop("ironic")[30:].write_parquet(tmp_path / "b.parquet")
    found = judgements(read([tmp_path / "a.csv", tmp_path / "b.parquet"], label_column=LABELS))
    assert found["ironic"] == EXPECTED["ironic"]
    assert found["rude"] == [row for row in EXPECTED["rude"] if row[0] in TEXTS[10:]]


@pytest.mark.parametrize(("posts", "is_refused"), [(10, False), (200, True)])
def test_a_file_that_never_lists_a_common_label_is_refused(tmp_path, posts, is_refused):
    earlier = pl.DataFrame({"text": [f"An old post {number}" for number in range(posts)], "annotator": "ana"})
    labels = pl.Series([["rude", "ironic"], []] * (posts // 2))
    files = files_of(tmp_path, earlier.with_columns(label=labels), LISTS)
    if is_refused:
        with pytest.raises(ManyviewsError, match=r"0\.parquet never lists 'spam'"):
            read(files)
    else:
        assert len(judgements(read(files))["spam"]) == len(LISTS) + posts


@pytest.mark.parametrize("label_column", ["rude", ["rude", "spam"]])
def test_files_that_spell_a_questions_labels_differently_are_refused(tmp_path, label_column):
    in_words = COLUMNS[60:].with_columns(pl.col("rude").replace_strict({0: "no", 1: "yes"}))
    files = files_of(tmp_path, COLUMNS[:60], in_words)
    with pytest.raises(ManyviewsError, match=r"For 'rude', .*0\.parquet has the labels '0', '1', and"):
        read(files, label_column=label_column)
    merged = read(files, label_column=label_column, per_question={"rude": {"positive": "1,yes"}})
    assert judgements(merged)["rude"] == EXPECTED["rude"]


def test_a_file_of_harmless_posts_is_read(tmp_path):
    harmless = pl.DataFrame([(f"A calm post {n}", "ana", []) for n in range(200)], LISTS.schema, orient="row")
    assert len(judgements(read(files_of(tmp_path, harmless, LISTS)))["spam"]) == len(LISTS) + 200


def test_ratings_may_be_split_into_low_and_high(tmp_path):
    table = COLUMNS.with_columns(label=1 + 3 * pl.col("rude") + pl.col("spam"))
    (question,) = read(files_of(tmp_path, *table.partition_by("rude"))).questions
    assert question.labels.names == [1, 2, 4, 5]


def test_a_file_per_class_is_read(tmp_path):
    files = files_of(tmp_path, *COLUMNS.partition_by("rude"))
    assert judgements(read(files, label_column="rude"))["rude"] == EXPECTED["rude"]


@pytest.mark.parametrize("as_text", [pl.col("label").list.join(";"), pl.col("label")])
def test_a_file_without_a_list_column_does_not_answer_its_labels(tmp_path, as_text):
    LISTS[:60].with_columns(as_text).write_parquet(tmp_path / "a.parquet")
    LISTS[60:90].with_columns(pl.col("label").list.join(";")).write_csv(tmp_path / "b.csv")
    COLUMNS[90:].select("text", "annotator", other="rude").write_csv(tmp_path / "c.csv")
    found = judgements(read(sorted(tmp_path.iterdir()), label_column=["label", "other"], label_separator=";"))
    assert found["rude"] == [row for row in EXPECTED["rude"] if row[0] in TEXTS[:30]]
