"""Every way of writing several questions gives the same judgements."""

import json

import numpy as np
import polars as pl
import pytest
from ticks import COLUMNS, EXPECTED, LABELS, LISTS, ROWS, TEXTS, config_of, judgements, read

from manyviews import ManyviewsError
from manyviews_train.data.annotations import Terms, read_questions
from manyviews_train.data.perspectives import make_dataset


def by_post():
    return [(text, [(who, given) for each, who, given in ROWS if each == text]) for text in TEXTS]


def label_studio(results):
    return [
        {
            "data": {"text": text},
            "annotations": [{"completed_by": who, "result": results(given)} for who, given in people],
        }
        for text, people in by_post()
    ]


def argilla(values):
    def columns(people, name):
        people = people[:: -1 if name == "rude" else 1]  # each question has its own order
        return {
            f"{name}.responses": [values(given)[name] for _, given in people],
            f"{name}.responses.users": [who for who, _ in people],
        }

    return [
        {"text": text} | {key: value for name in values([]) for key, value in columns(people, name).items()}
        for text, people in by_post()
    ]


def yes_or_no(given):
    return {label: "yes" if label in given else "no" for label in LABELS}


EXPORTS = {
    "Label Studio's boxes": label_studio(
        lambda given: [{"from_name": "kind", "value": {"choices": given}}] * bool(given)
    ),
    "Label Studio's questions": label_studio(
        lambda given: [
            {"from_name": name, "value": {"choices": [value]}} for name, value in yes_or_no(given).items()
        ]
    ),
    "Argilla's boxes": argilla(lambda given: {"kind": given}),
    "Argilla's questions": argilla(yes_or_no),
    "Prodigy's boxes": [
        {"text": text, "_annotator_id": who, "accept": given, "answer": "accept"} for text, who, given in ROWS
    ],
    "Prodigy's suggestions": [
        {
            "text": text,
            "_annotator_id": who,
            "label": label,
            "answer": "accept" if label in given else "reject",
        }
        for text, who, given in ROWS
        for label in LABELS
    ],
    "nested judgements": [
        {"text": text, "votes": [{"annotator": who, "label": given} for who, given in people]}
        for text, people in by_post()
    ],
}


@pytest.mark.parametrize("tool", EXPORTS)
def test_a_tools_export(tool, tmp_path):
    (path := tmp_path / "export.json").write_text(json.dumps(EXPORTS[tool]))
    annotations = read(path)
    assert judgements(annotations) == EXPECTED
    terms = Terms([each.spec for each in annotations.questions], [], False)
    assert judgements(read(path, terms)) == EXPECTED
    assert judgements(read(path, questions="Rude")) == {"rude": EXPECTED["rude"]}


@pytest.mark.parametrize(
    ("write", "settings"),
    [
        (json.dumps, {}),
        (repr, {}),
        (lambda given: str(np.array(given)), {}),
        (lambda given: repr(tuple(given)), {"label_separator": ","}),
        (lambda given: repr(set(given)), {}),
        (lambda given: json.dumps({"choices": given}) if len(given) != 1 else given[0], {}),
        (", ".join, {"label_separator": ","}),
        ("|".join, {"label_separator": "|"}),
    ],
)
def test_lists_in_a_csv_file(write, settings, tmp_path):
    LISTS.with_columns(label=pl.Series([write(given) for *_, given in ROWS])).write_csv(tmp_path / "a.csv")
    assert judgements(read(tmp_path / "a.csv", **settings)) == EXPECTED


def test_lists_columns_and_turkers_answers_agree():
    turk = COLUMNS.rename(
        {"annotator": "WorkerId", "text": "Input.text"} | {each: f"Answer.{each}" for each in LABELS}
    )
    assert judgements(read(LISTS)) == EXPECTED
    assert judgements(read(COLUMNS, label_column=LABELS)) == EXPECTED
    assert judgements(read(turk, label_column=LABELS)) == EXPECTED


def test_a_null_is_skipped_and_an_empty_list_is_no():
    skipping = LISTS.with_columns(label=pl.when(pl.col("annotator") != "bo").then("label"))
    assert judgements(read(skipping)) == {
        name: [row for row in rows if row[1] != "bo"] for name, rows in EXPECTED.items()
    }


def test_lists_of_one_label_are_one_question():
    (question,) = read(LISTS.filter(pl.col("label").list.len() == 1)).questions
    assert (question.spec.name, question.labels.names) == ("label", LABELS)


@pytest.mark.parametrize(
    ("cells", "settings", "expected"),
    [
        (["[1-2]", "[3-4]", "[5-6]"], {}, ["[1-2]", "[3-4]", "[5-6]"]),
        (["[1]", "[2]", "[3]", "[skip]"], {"missing_labels": ["[skip]"]}, [1, 2, 3]),
        (["yes", "no", "[]"], {}, ["no", "yes"]),
        ([["a"], ["b"], ["c"], ["NA"]], {}, ["a", "b", "c"]),
        ([["a"], ["b"], ["c"]] * 10 + [[]], {}, ["a", "b", "c"]),
    ],
)
def test_brackets_and_skips_do_not_make_several_questions(cells, settings, expected):
    table = pl.DataFrame({"label": cells * 4}).with_columns(text=pl.format("Post {}", pl.row_index()))
    (question,) = read(table, **settings).questions
    assert question.labels.names == expected
    assert (
        read(table, Terms([question.spec], [], False), **settings)
        .questions[0]
        .judgements.equals(question.judgements)
    )


def test_a_separated_label_may_be_in_brackets():
    table = pl.DataFrame({"label": ["a;b", "(other)", "[x];a"] * 4, "text": TEXTS[:12]})
    assert [each.spec.name for each in read(table, label_separator=";").questions] == [
        "(other)",
        "[x]",
        "a",
        "b",
    ]


def test_check_boxes_are_known_from_any_of_the_files(tmp_path):
    tasks = EXPORTS["Label Studio's boxes"]
    with_one_tick_at_most = [task for post, task in enumerate(tasks) if post % 8 < 2]
    (tmp_path / "a.json").write_text(json.dumps(with_one_tick_at_most))
    (tmp_path / "b.json").write_text(
        json.dumps([task for task in tasks if task not in with_one_tick_at_most])
    )
    assert judgements(read(sorted(tmp_path.iterdir()))) == EXPECTED


def test_a_test_set_need_not_list_two_labels_or_every_label():
    terms = Terms([each.spec for each in read(LISTS).questions], [], False)
    table = pl.DataFrame({"text": TEXTS[:2], "annotator": "ana", "label": ["rude", "new"]})
    found = {name: [row[2] for row in rows] for name, rows in judgements(read(table, terms)).items()}
    assert found == {"ironic": [0, 0], "rude": [1, 0], "spam": [0, 0]}


def test_two_lists_of_the_same_labels_stay_apart():
    table = LISTS.with_columns(meant="label", felt=pl.col("label").list.set_difference(["spam"]))
    annotations = read(table, label_column=["meant", "felt"])
    found = judgements(annotations)
    assert list(found) == ["meant_ironic", "meant_rude", "spam", "felt_ironic", "felt_rude"]
    terms = Terms([each.spec for each in annotations.questions], [], False)
    assert judgements(read(table, terms, label_column=["meant", "felt"])) == found


def test_each_question_has_its_own_settings():
    table = COLUMNS.with_columns(
        stars=1 + pl.sum_horizontal(LABELS), mood=pl.col("rude").replace_strict({0: "calm", 1: "cross"})
    )
    table = table.with_columns(high="stars", kind="stars")
    per_question = {"mood": {"positive": "calm"}, "High": {"positive": [3, 4]}, "kind": {"scale": "nominal"}}
    config = config_of(label_column=["mood", "stars", "high", "kind"], per_question=per_question)
    questions = make_dataset(read_questions(config, table=table), config).questions
    assert [(each.labels, each.ordinal) for each in questions] == [
        (["cross", "calm"], False),
        ([1, 2, 3, 4], True),
        ([0, 1], False),
        ([1, 2, 3, 4], False),
    ]


@pytest.mark.parametrize("posts_with_it", [0, 1, 9])
def test_a_rare_question_is_left_out_by_name(posts_with_it):
    table = COLUMNS.with_columns(threat=pl.col("text").is_in(TEXTS[:posts_with_it]).cast(int))
    config = config_of(label_column=[*LABELS, "threat"])
    dataset = make_dataset(read_questions(config, table=table), config)
    assert [question.name for question in dataset.questions] == LABELS
    assert "Left out: 'threat' (too rare to learn)." in dataset.warnings


def test_a_question_that_the_split_cannot_test_is_left_out():
    is_held = pl.col("text").is_in(TEXTS[:15])
    table = COLUMNS.with_columns(
        spam=pl.when(~is_held).then("spam"),
        side=pl.when(is_held).then(pl.lit("validation")).otherwise(pl.lit("train")),
    )
    config = config_of(label_column=LABELS, split_column="side")
    assert list(make_dataset(read_questions(config, table=table), config).left_out) == ["spam"]


@pytest.mark.parametrize(("posts", "people"), [(1, 1), (1, 3), (3, 1), (9, 3)])
def test_an_annotators_own_words_are_named_but_not_recorded(posts, people, logs):
    rows = [(text, f"other{who}", ["about my boss"]) for text in TEXTS[:posts] for who in range(people)]
    table, config = pl.concat([LISTS, pl.DataFrame(rows, LISTS.schema, orient="row")]), config_of()
    dataset = make_dataset(read_questions(config, table=table), config)
    assert ([each.name for each in dataset.questions], dataset.left_out) == (LABELS, {})
    assert "about my boss" in logs.text + " ".join(dataset.warnings)


@pytest.mark.parametrize("blank", [None, "", " "])
def test_blanks_among_a_test_sets_single_labels_need_a_separator(blank):
    terms = Terms([each.spec for each in read(LISTS).questions], [], False)
    table = pl.DataFrame({"text": TEXTS[:3], "annotator": "ana", "gold": ["rude", "spam", blank]})
    with pytest.raises(ManyviewsError, match="has blank cells"):
        read(table, terms, label_column="gold")
    found = judgements(read(table, terms, label_column="gold", label_separator=";"))
    assert [label for *_, label in found["rude"]] == [1, 0, 0]


@pytest.mark.parametrize("name", ["rude_p", "rude_p_old", "rude_probability"])
def test_a_question_that_would_pass_for_anothers_columns_is_refused(name):
    config = config_of(label_column=["rude", name])
    with pytest.raises(ManyviewsError, match="would pass for 'rude'"):
        make_dataset(read_questions(config, table=COLUMNS.rename({"spam": name})), config)


def test_a_column_can_have_its_own_separator():
    table = COLUMNS.with_columns(
        a=pl.when(pl.col("rude") == 1).then(pl.lit("rude")), b=pl.format("spam, {}", "spam")
    )
    per_question = {"a": {"label_separator": ","}, "b": {"positive": "spam, 1"}}
    assert judgements(read(table, label_column=["a", "b"], per_question=per_question)) == {
        "rude": EXPECTED["rude"],
        "b": EXPECTED["spam"],
    }


@pytest.mark.parametrize(
    "cells",
    [
        ["rude", "spam", "ironic"] * 10,
        ["rude", "spam"] * 20 + [""],
        ["rude", "spam"] * 20 + ["rude;spam"],
        ["yes", "no", ""] * 10,
        [["rude"], ["spam"]] * 10,
    ],
    ids=["no blank", "one blank", "one pair", "yes and no", "lists"],
)
def test_a_columns_own_separator_always_makes_it_multi_label(cells):
    table = pl.DataFrame({"label": cells}).with_columns(text=pl.format("Post {}", pl.row_index()))
    lists = [cell if isinstance(cell, list) else cell.split(";") for cell in cells]
    expected = {label: [int(label in each) for each in lists] for given in lists for label in given if label}
    settings = {"per_question": {"label": {"label_separator": ";"}}}
    trained = read(table, **settings)
    tested = read(table, Terms([each.spec for each in trained.questions], [], False), **settings)
    for found in (trained, tested):
        assert {each.spec.name: each.judgements["label"].to_list() for each in found.questions} == expected


def test_a_questions_answers_are_never_the_context():
    assert (
        not read(COLUMNS.with_columns(context="spam"), label_column=["rude", "context"])
        .posts["context"]
        .count()
    )


def test_a_test_set_is_not_read_in_another_way_than_it_is_meant(tmp_path):
    terms = Terms([each.spec for each in read(LISTS).questions], [], False)
    assert judgements(read(LISTS.with_columns(rude=1), terms, label_column=["label", "rude"])) == EXPECTED
    assert judgements(read(COLUMNS.drop("spam"), terms, label_column=LABELS)).keys() == {"ironic", "rude"}
    only_rude = terms._replace(questions=terms.questions[1:2])
    assert judgements(read(COLUMNS.rename({"rude": "label"}), only_rude)) == {"rude": EXPECTED["rude"]}
    with pytest.raises(ManyviewsError, match="no answer to 'rude'"):
        read(COLUMNS.drop("rude"), only_rude, label_column=["rude", "spam"])
    with pytest.raises(ManyviewsError, match="No cell of 'label' lists"):
        read(COLUMNS.rename({"rude": "label"}), terms)
    with pytest.raises(ManyviewsError, match="--label-separator"):
        read(LISTS[:12].with_columns(pl.col("label").list.join(";")).filter(pl.col("label") != "rude"), terms)

    one_box_at_most = label_studio(
        lambda given: [{"from_name": "label", "value": {"choices": ["rude"]}}] * ("rude" in given)
    )
    (path := tmp_path / "export.json").write_text(json.dumps(one_box_at_most))
    assert judgements(read(path, terms))["rude"] == EXPECTED["rude"]


@pytest.mark.parametrize(
    ("table", "settings", "message"),
    [
        (COLUMNS, {"label_column": ["rude", "rood"]}, "no column 'rood'"),
        (COLUMNS, {"label_column": LABELS, "questions": "rood"}, "no question 'rood'"),
        (COLUMNS, {"label_column": LABELS, "per_question": {"rood": {}}}, "no question 'rood'"),
        (COLUMNS, {"label_column": LABELS, "per_question": {"rude": {"seed": 1}}}, "per_question.rude.seed"),
        (COLUMNS, {"label_column": LABELS, "positive": "yes"}, "Question 'ironic': The positive class"),
        (COLUMNS, {"label_column": LABELS, "label_separator": ";"}, "--label-separator ';'"),
        (COLUMNS, {"label_column": ["a", "b"], "count_columns": LABELS}, "one question"),
        (LISTS.filter((pl.col("label").list.len() == 1) | (pl.row_index() == 9)), {}, "too few"),
        (
            COLUMNS.with_columns(label=pl.format("[a, b{}]", "rude")),
            {"label_separator": ","},
            "not a list of labels",
        ),
        (COLUMNS.with_columns(label=pl.struct(LABELS)), {}, "'label.ironic', 'label.rude'"),
        (
            COLUMNS.with_columns(pl.col(LABELS).replace(0, None)),
            {"label_column": LABELS},
            "should be filled in",
        ),
        (LISTS, {"positive": "rude"}, "--question picks"),
        (LISTS.with_columns(label=pl.lit([0, 1, 0])), {}, "repeat a label"),
        (LISTS.with_columns(pl.col("label").list.head(0)), {}, "is empty"),
        (LISTS.with_columns(pl.col("label").list.join(";")), {}, "--label-separator"),
        (LISTS.with_columns(label=pl.lit(list(range(300)))), {}, "limit of 200"),
    ],
)
def test_a_mistake_is_named(table, settings, message):
    with pytest.raises(ManyviewsError, match=message):
        read(table, **settings)


@pytest.mark.parametrize("tool", ["Label Studio's questions", "Argilla's questions"])
def test_a_misspelt_question_of_an_export_is_named(tool, tmp_path):
    (path := tmp_path / "export.json").write_text(json.dumps(EXPORTS[tool]))
    with pytest.raises(ManyviewsError, match="rood"):
        read(path, label_column=["rude", "rood"])


PATTERN = "^a.*$"  # Polars takes such a name for a regular expression


@pytest.mark.parametrize("source", ["columns", "lists", *EXPORTS])
def test_a_question_may_be_named_like_a_pattern(source, tmp_path):
    rows = (EXPORTS | {"columns": COLUMNS.to_dicts(), "lists": LISTS.to_dicts()})[source]
    (path := tmp_path / "a.json").write_text(json.dumps(rows).replace("rude", PATTERN))
    settings = {"label_column": ["ironic", PATTERN, "spam"]} if source == "columns" else {}
    expected = {name.replace("rude", PATTERN): rows for name, rows in EXPECTED.items()}
    annotations = read(path, **settings)
    assert judgements(annotations) == expected
    terms = Terms([each.spec for each in annotations.questions], [], False)
    assert judgements(read(path, terms, **settings)) == expected


@pytest.mark.parametrize("role", ["text", "annotator", "label"])
def test_a_column_may_be_named_like_a_pattern(role):
    assert judgements(read(LISTS.rename({role: PATTERN}), **{f"{role}_column": PATTERN})) == EXPECTED


def test_a_column_named_like_a_pattern_is_passed_over_but_is_no_trait():
    table = pl.DataFrame(LISTS.to_dict() | {PATTERN: LISTS["annotator"]})
    assert judgements(read(table)) == EXPECTED
    with pytest.raises(ManyviewsError, match="Rename"):
        read(table, by=[PATTERN])
