"""A model's question is the one that was read from an annotation tool's export."""

import json
import shutil
from pathlib import Path

import pytest

import manyviews
from manyviews import ManyviewsError
from manyviews_train import pipeline
from manyviews_train.config import make_config
from manyviews_train.data.annotations import read_annotations
from manyviews_train.runs.questions import named_question, question_of


def label_studio(question, text, who, label):
    result = [{"from_name": question, "value": {"choices": [label]}}]
    return {"data": {"text": text}, "annotations": [{"completed_by": who, "result": result}]}


def argilla(question, text, who, label):
    return {"text": text, f"{question}.responses": [label], f"{question}.responses.users": [who]}


def mturk(question, text, who, label):
    return {"Input.text": text, "WorkerId": who, f"Answer.{question}": label}


def prodigy(question, text, who, label):
    answer = "accept" if label == "ironic" else "reject"
    return {"text": text, "_annotator_id": who, "label": question, "answer": answer}


def plain(question, text, who, label):
    return {"text": text, "annotator": who, question: label}


TOOLS = [label_studio, argilla, mturk]
SPELLINGS = [
    *((tool, "irony") for tool in TOOLS),
    (argilla, "irony.responses"),
    (mturk, "Answer.irony"),
]


@pytest.fixture
def write(cli, annotations):
    def to_file(tool, question, name="a.json"):
        rows = annotations.select("text", "annotator", "label").rows()
        Path(name).write_text(json.dumps([tool(question, *row) for row in rows]))
        return name

    return to_file


@pytest.fixture
def train(encoder):
    return lambda data, **given: manyviews.train(data, preset="instant", encoder=encoder, **given)


def read(data, **settings):
    return read_annotations(make_config({"data": data} | settings))


@pytest.mark.parametrize(("tool", "first"), [*((tool, "irony") for tool in TOOLS), (argilla, "label")])
@pytest.mark.slow
def test_another_question_at_the_same_path_needs_overwrite(write, train, tool, first, monkeypatch):
    assert train(write(tool, first)).record.question.name == first
    manyviews.export()
    with monkeypatch.context() as patch:
        patch.delattr(pipeline, "Embedder")  # it must be refused before any training
        with pytest.raises(ManyviewsError, match=f"from '{first}', and these from 'sincere'"):
            train(write(tool, "sincere"))
    run = train("a.json", overwrite=True)
    with pytest.raises(ManyviewsError, match="bundle answers another question"):
        manyviews.export()
    assert train("a.json", label_column="sincere").id == run.id


@pytest.mark.parametrize(("tool", "option"), SPELLINGS)
def test_an_option_that_names_the_question_changes_nothing(write, tool, option):
    assert read(write(tool, "irony"), label_column=option).spec.name == "irony"
    assert question_of({"label_column": option}).id == named_question("irony").id  # as an older run has it


@pytest.mark.parametrize("tool", [*TOOLS, prodigy])
def test_locations_of_different_questions_are_refused(write, tool):
    jan, feb = write(label_studio, "ironic", "jan.json"), write(tool, "sincere", "feb.json")
    with pytest.raises(ManyviewsError, match=r"jan\.json .*'ironic'.* feb\.json .*'sincere'"):
        read([jan, feb])
    same = [write(plain, "label"), jan, write(tool, "Ironic", feb)]
    assert read(same).spec.name == "ironic"


def test_an_export_may_join_a_plain_table(write, train):
    train(write(plain, "label"))
    assert train(["a.json", write(argilla, "irony", "b.json")]).record.question.name == "irony"


@pytest.mark.slow
@pytest.mark.parametrize("given", [{}, {"label_column": "irony"}])
def test_an_earlier_releases_model_of_an_export_is_replaced_and_restored(write, train, given):
    new = train(write(label_studio, "irony"), out="new", **given).record
    shutil.unpack_archive(Path(__file__).with_name("stored") / "format-2.zip", "artifacts")
    path = Path("artifacts/run/run.json")
    old = json.loads(path.read_text())
    assert old["config"]["label_column"] == "label"
    old["provenance"] |= {"source_id": new.provenance.source_id, "example": False}
    path.write_text(json.dumps(old))
    train("a.json", **given)
    assert manyviews.export().manifest.question.name == "irony"
    assert manyviews.export("artifacts/run.previous").manifest.question.name == "label"
