"""Annotations as their tools export them give the judgements that a plain table does."""

import json
import os
from pathlib import Path

import polars as pl
import pytest

import manyviews
from manyviews import ManyviewsError
from manyviews_train.config import make_config
from manyviews_train.data.annotations import read_annotations
from manyviews_train.data.perspectives import make_dataset

TEXTS = [f"The bus is {n} minutes late, lovely" for n in range(12)]
PEOPLE = ["p0", "p1", "p2"]


def label(post, who):
    return "ironic" if (post + who * (post % 3)) % 2 else "not ironic"


def labels(post):
    return [label(post, who) for who in range(3)]


def labels_of(post):
    return zip(PEOPLE, labels(post), strict=True)


def studio(who, choice, **more):
    span = {"from_name": "cue", "type": "labels", "value": {"start": 0, "end": 3, "labels": ["x"]}}
    answer = {"from_name": "irony", "type": "choices", "value": {"choices": [choice]}}
    return {"completed_by": who, "was_cancelled": False, "result": [span, answer]} | more


def prodigy(text, who, **more):
    return {"text": text, "_input_hash": 1, "_annotator_id": who, "answer": "accept"} | more


# Each gives one post's records. The annotator `x` did not finish, or was rejected.
RECORDS = {
    "label studio": lambda n, text: [
        {
            "id": n,
            "data": {"body": text},
            "annotations": [
                *(studio(*pair) for pair in labels_of(n)),
                studio("x", "ironic", was_cancelled=True, lead_time={}),
            ],
        }
    ],
    "prodigy, binary": lambda n, text: [
        *(
            prodigy(text, who, label="ironic", answer="accept" if label == "ironic" else "reject")
            for who, label in labels_of(n)
        ),
        prodigy(text, "x", label="ironic", answer="ignore"),
    ],
    "prodigy, choice": lambda n, text: [
        *(prodigy(text, who, accept=[label]) for who, label in labels_of(n)),
        prodigy(text, "x", accept=["ironic"], answer="reject"),
    ],
    "argilla": lambda n, text: [
        {
            "text": text,
            "irony.responses": [*labels(n), "ironic"],
            "irony.responses.users": [*PEOPLE, "x"],
            "irony.responses.status": ["submitted"] * 3 + ["discarded"],
        }
    ],
    "argilla, objects": lambda n, text: [
        {
            "text": text,
            "label": [{"user_id": who, "value": label, "status": "submitted"} for who, label in labels_of(n)],
        }
    ],
    "lewidi 2023": lambda n, text: [
        {"text": text, "annotators": "p0,p1,p2", "annotations": ",".join(labels(n))}
    ],
    "lewidi 2025": lambda n, text: [
        {
            "text": {"post": "Any news?", "reply": text},
            "annotators": "p0,p1,p2",
            "annotations": dict(labels_of(n)),
        }
    ],
    "a list of objects": lambda n, text: [
        {
            "post_tokens": text.split(),
            "annotators": [{"label": label, "annotator_id": who} for who, label in labels_of(n)],
        }
    ],
    "an object of lists": lambda n, text: [
        {"text": text, "annotators": {"label": labels(n), "annotator_id": PEOPLE}}
    ],
    "parallel lists": lambda n, text: [{"text": text, "label": labels(n), "annotator": PEOPLE}],
}
PLAIN = pl.DataFrame(
    [(text, *pair) for n, text in enumerate(TEXTS) for pair in labels_of(n)],
    ["text", "annotator", "label"],
    orient="row",
)


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def from_file(name, content, **settings):
        Path(name).write_text(content)
        return read_annotations(make_config({"data": name} | settings))

    return from_file


def rows(found):
    named = found.judgements.select("post", "annotator", "label").rows()
    return sorted((found.posts["text"][post], who, found.labels.names[label]) for post, who, label in named)


def records(layout):
    return [record for pair in enumerate(TEXTS) for record in RECORDS[layout](*pair)]


@pytest.mark.parametrize("layout", RECORDS)
@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
def test_each_tool(read, layout, name):
    content = (
        json.dumps(records(layout), indent=1)
        if name == "a.json"
        else "\n".join(map(json.dumps, records(layout)))
    )
    assert rows(read(name, content)) == sorted(PLAIN.rows())


def test_lewidi_by_id_with_its_traits_file(read):
    Path("people.json").write_text(
        '{"p0": {"Gender": "F", "Age": 30,}, "p1": {"Gender": "M"}, "p2": {"Gender": "F"},}'
    )
    found = read(
        "a.json", json.dumps(dict(enumerate(records("lewidi 2025")))), traits="people.json", by=["gender"]
    )
    assert (rows(found), found.traits["gender"].to_list()) == (sorted(PLAIN.rows()), ["F", "M", "F"] * 12)
    assert found.posts.row(3) == ("3", TEXTS[3], "Any news?")


@pytest.mark.parametrize(
    "named",
    [{}, {"text_column": "Input.text", "label_column": "Answer.label", "annotator_column": "WorkerId"}],
)
def test_mturk(read, named):
    lines = [f'"{who}","Approved","{text}","{label}"' for text, who, label in PLAIN.rows()] + [
        '"x","Rejected","A post","ironic"'
    ]
    header = "WorkerId,AssignmentStatus,Input.text,Answer.label,Approve,Reject"
    assert rows(read("a.csv", "\n".join([header, *lines]), **named)) == sorted(PLAIN.rows())


def test_one_of_an_exports_questions_can_be_named(read):
    tasks = records("label studio")
    tasks[0]["annotations"][0]["result"].append({"from_name": "stars", "value": {"rating": 3}})
    with pytest.raises(ManyviewsError, match="--label-column: 'irony', 'stars'"):
        read("a.json", json.dumps(tasks), label_column="other")
    assert rows(read("a.json", json.dumps(tasks), label_column="irony")) == sorted(PLAIN.rows())


def test_a_bare_list_of_labels_needs_its_option(read):
    content = json.dumps([{"text": text, "label": labels(n)} for n, text in enumerate(TEXTS)])
    with pytest.raises(ManyviewsError, match="--judgements"):
        read("a.json", content)
    assert read("a.json", content, judgements="label").label_counts().sum() == 36


def test_vote_counts(read, logs):
    counts = [[3, 0, 0], [0, 2, 1], [1, 1, 1], [0, 0, 3]] * 3
    table = pl.DataFrame(counts, ["ironic", "plain", "rude"], orient="row").with_columns(
        text=pl.Series(TEXTS)
    )
    named = table.select("text", pl.exclude("text").name.prefix("votes_"), likes=5)
    for found in (
        read("a.csv", table.write_csv()),
        read("a.csv", named.write_csv(), count_columns=["votes_*"]),
    ):
        assert (found.labels.names, found.label_counts().tolist()) == (["ironic", "plain", "rude"], counts)
    with pytest.raises(ManyviewsError, match="Row 1 of column 'votes_rude'"):
        read("a.csv", named.with_columns(votes_rude=0.5).write_csv(), count_columns=["votes_*"])


def test_label_columns_are_listed(read, logs):
    wide = PLAIN.pivot("annotator", index="text").with_columns(p_gold="p0")
    read("a.csv", wide.write_csv(), label_columns=["p*"])
    assert "took 4 column(s): 'p0', 'p1', 'p2', 'p_gold'" in logs.text


def test_a_traits_table_with_another_key_and_a_repeated_person(read):
    people = "Entry,Participant id,Sex,Age\ns0,p0,F,20\ns1,p1,M,30\ns2,p2,F,40\ns3,p1,M,31\ns4,p2,N/A,\n"
    Path("people.csv").write_text(people)
    assert (
        read("a.csv", PLAIN.write_csv(), traits="people.csv", by=["sex"]).traits["sex"].to_list()
        == ["F", "M", "F"] * 12
    )
    with pytest.raises(ManyviewsError, match="different traits for 'p1', in 'Age'"):
        read("a.csv", PLAIN.write_csv(), traits="people.csv", by=["age"])
    Path("people.csv").write_text("who,invited by,sex\np0,p1,F\np1,p2,M\np2,p0,F\n")
    with pytest.raises(ManyviewsError, match="--traits-key"):
        read("a.csv", PLAIN.write_csv(), traits="people.csv", by=["sex"])


def test_rs_na_is_no_post_context_or_id(read):
    found = read(
        "a.csv",
        PLAIN.with_columns(id=pl.lit("NA"), context=pl.lit("NA")).write_csv() + "NA,p0,ironic,NA,NA\n",
    )
    assert (len(found.posts), found.posts["id"].count(), found.posts["context"].count()) == (12, 0, 0)


def test_a_trait_that_is_a_placeholder_names_the_setting(read, logs):
    table = PLAIN.with_columns(region=pl.lit("NA")).write_csv()
    assert read("a.csv", table, by=["region"]).traits["region"].count() == 0
    assert "missing_traits" in logs.text
    assert read("a.csv", table, by=["region"], missing_traits=[""]).traits["region"].count() == 36


@pytest.mark.slow
def test_escape_codes_reach_no_terminal_card_or_column(cli, encoder, annotations):
    coded = annotations.with_columns(
        pl.col("label", "region").str.replace("(.+)", "\x1b[31m$1\x1b]0;x\x07\u202e")
    )
    coded.write_csv("a.csv")
    commands = [
        ["train", "--data", "a.csv", "--by", "region", "--encoder", encoder],
        ["export"],
        ["score", "--input", "a.csv"],
    ]
    shown = [
        cli(*command)
        for command in (
            *commands,
            ["evaluate", "--data", "a.csv"],
            ["groups", "--data", "a.csv", "--by", "region"],
        )
    ]
    scored = pl.read_parquet("a.scored.parquet")
    assert [each.status for each in shown] == [0] * 5
    assert ("p_region_west" in scored.columns, set(scored["prediction"])) == (True, {"ironic", "not ironic"})
    assert (
        "\x1b"
        not in "".join(each.out + each.err for each in shown) + Path("artifacts/bundle/README.md").read_text()
    )


@pytest.mark.slow
@pytest.mark.parametrize("convert", [pl.DataFrame.lazy, pl.DataFrame.to_pandas])
def test_frames_and_trainings_columns(annotations, encoder, tmp_path, convert):
    age = pl.col("generation").replace_strict({"older": 60, "younger": 20})
    own = annotations.select("context", tweet="text", verdict="label", who="annotator", age=age)
    columns = {"text_column": "tweet", "label_column": "verdict", "annotator_column": "who"}
    run = manyviews.train(
        convert(own),
        by="age",
        bins={"age": {"young": 0, "old": 40}},
        encoder=encoder,
        layers=[1],
        out=tmp_path / "run",
        **columns,
    )
    bundle = manyviews.export(run, out=tmp_path / "bundle").folder
    result = manyviews.evaluate(convert(own), bundle=bundle)
    assert result.perspectives["age_old"].own_posts > 100
    assert manyviews.evaluate(annotations, bundle=bundle).macro_f1 == result.macro_f1


@pytest.mark.slow
def test_a_replaced_run_and_bundle_stay_recoverable_and_a_run_is_private(cli, encoder, annotations):
    annotations.write_csv("a.csv")
    ids = []
    for trait in ("region", "generation", "generation"):
        assert (
            cli("train", "--data", "a.csv", "--by", trait, "--encoder", encoder).status
            == cli("export").status
            == 0
        )
        ids.append(manyviews.Scorer().manifest.id)
    assert manyviews.Scorer("artifacts/bundle.previous").manifest.id == ids[0] != ids[2]
    assert manyviews.export("artifacts/run.previous", out="again").manifest.id == ids[0]
    private = [path for folder in Path("artifacts").glob("run*") for path in (folder, *folder.rglob("*"))]
    assert os.name != "posix" or not any(path.stat().st_mode & 0o077 for path in private)
    assert (
        "passes the gate" in cli("evaluate", "--data", "a.csv", "--against", "artifacts/bundle.previous").out
    )


def test_no_default_stores_embeddings_of_posts(trainer):
    assert {trainer(model="svm", preset=preset).record.head for preset in ("default", "paper")} == {"linear"}


@pytest.mark.parametrize("room", [30_000, 200_000])
def test_a_full_disk_in_training_gets_one_message(cli, encoder, annotations, room):
    resource = pytest.importorskip("resource")
    annotations.write_csv("a.csv")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        result = cli("train", "--data", "a.csv", "--encoder", encoder, "--preset", "instant")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (result.status, "error: [Errno 27] Cannot write" in result.err) == (1, True)


def test_a_pilot_of_two_pairs_gets_two_perspectives_and_one_person_gets_none(read):
    table = pl.concat(
        [PLAIN, *(PLAIN.filter(annotator="p0").with_columns(annotator=pl.lit(who)) for who in ("p3", "p4"))]
    )
    sex = pl.col("annotator").replace_strict({"p0": "F", "p1": "F", "p4": "X"}, default="M")
    found = make_dataset(
        read("a.csv", table.with_columns(sex=sex).write_csv(), by=["sex"]), make_config({"data": "a"})
    )
    assert (
        [each.name for each in found.question.perspectives],
        "describe individuals" in str(found.warnings),
    ) == (
        ["sex_F", "sex_M"],
        True,
    )


def without_judgements(layout):
    """A record of that layout, for a post that nobody judged."""
    (record,) = RECORDS[layout](99, "Nobody judged this post")
    for name, value in record.items():
        if isinstance(value, list) and name != "post_tokens":
            record[name] = []
    emptied = {
        "lewidi 2023": {"annotators": "", "annotations": ""},
        "lewidi 2025": {"annotators": "", "annotations": {}},
        "an object of lists": {"annotators": {"label": [], "annotator_id": []}},
    }
    return record | emptied.get(layout, {})


def dropped_row_warnings(log):
    return [message for message in log.messages if "row(s) without" in message]


@pytest.mark.parametrize("layout", [name for name in RECORDS if not name.startswith("prodigy")])
@pytest.mark.parametrize("unjudged", [0, 2])
def test_posts_with_an_empty_list_of_judgements_are_counted(read, logs, layout, unjudged):
    content = json.dumps(records(layout) + [without_judgements(layout)] * unjudged)
    assert rows(read("a.json", content)) == sorted(PLAIN.rows())
    assert dropped_row_warnings(logs) == (["Left out 2 row(s) without a judgement"] if unjudged else [])


@pytest.mark.parametrize(
    ("header", "judged", "unjudged", "settings"),
    [
        ("no,yes", ["3,0", "0,3"], "0,0", {}),
        ("no,yes", ["3,0", "0,3"], "0,0", {"count_columns": ["no", "yes"]}),
        ("no,yes", ["3,", ",3"], ",", {"count_columns": ["no", "yes"]}),
        ("rater_1,rater_2", ["no,", "yes,no"], ",", {"label_columns": ["rater_*"]}),
    ],
)
@pytest.mark.parametrize("count", [0, 2])
def test_wide_rows_without_votes_are_counted(read, logs, header, judged, unjudged, settings, count):
    lines = [f"post {n},{cells}" for n, cells in enumerate(judged * 10 + [unjudged] * count)]
    found = read("a.csv", "\n".join([f"text,{header}", *lines]), **settings)
    assert len(found.posts) == 20
    assert dropped_row_warnings(logs) == (["Left out 2 row(s) without a judgement"] if count else [])
