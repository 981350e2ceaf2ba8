"""No model is lost: what is kept, what may be replaced, and the documented rollout."""

import os
import re
import shlex
import shutil
from itertools import count
from pathlib import Path

import polars as pl
import pytest

import manyviews
from manyviews import ManyviewsError
from manyviews_score.folders import verify_files
from manyviews_score.format.bundle import Bundle
from manyviews_score.format.records import write_record
from manyviews_train import pipeline
from manyviews_train.config import EXAMPLE_DATA
from manyviews_train.runs.history import KEPT, RUN, history_of, keep_replaced
from manyviews_train.runs.run import Run

STORED = Path(__file__).with_name("stored")
RATING = (pl.col("label") == "ironic").cast(int) * 2 + pl.int_range(pl.len()) % 2


@pytest.fixture
def train(cli, annotations, encoder):
    """Trains a quick model on a.csv, which has several questions, into artifacts/run."""
    annotations.with_columns(other="label", rating=RATING).write_csv("a.csv")
    return lambda **given: manyviews.train("a.csv", **{"preset": "instant", "encoder": encoder} | given)


def kept_runs(out="artifacts/run"):
    runs = [Run.open(folder) for folder in history_of(Path(out)) if folder.exists()]
    for run in runs:
        verify_files(run.folder, run.record.files, run.record.files)
    return [run.id for run in runs]


def is_private(folder):
    return os.name != "posix" or not any(path.stat().st_mode & 0o077 for path in (folder, *folder.rglob("*")))


@pytest.mark.slow
def test_the_last_five_are_kept_and_one_that_is_dropped_is_named(train, logs):
    runs, bundles = [], []
    for step in range(KEPT + 2):
        assert "Dropping" not in logs.text
        runs.insert(0, train(target_recall=0.3 + step / 10).id)
        bundles.insert(0, manyviews.export(out="served", target="triton").manifest.id)
    assert kept_runs() == runs[1:-1]
    assert [Bundle(folder).manifest.id for folder in history_of(Path("served"))[:KEPT]] == bundles[1:-1]
    assert f"run.previous.5 (id {runs[-1]}" in logs.text
    assert f"served.previous.5 (id {bundles[-1]}" in logs.text
    assert len(list(Path("artifacts").iterdir())) == KEPT + 1
    assert all(map(is_private, Path("artifacts").iterdir()))
    assert manyviews.evaluate("a.csv", bundle="served.previous.5").seen_in_training


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        {"target_recall": 0.9},
        {"aggregation": "majority"},
        {"max_tokens": 127},
        {"label_column": "other"},
        {"licence": "CC0"},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_change_that_leaves_the_weights_alone_makes_another_run_and_bundle(train, change):
    first, bundle = train(), manyviews.export().manifest
    second = train(**change, overwrite=True)
    assert (second.record.files == first.record.files, second.id == first.id) == (True, False)
    assert manyviews.export(overwrite=True).manifest.run_id == second.id
    assert (kept_runs(), Bundle("artifacts/bundle.previous").manifest.id) == ([first.id], bundle.id)


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"by": "annotator"}, {"preset": "fast", "by": "region"}])
def test_the_same_training_has_one_id_and_displaces_nothing(train, settings):
    ids = {(train(**settings, **how).id, manyviews.export().manifest.id) for how in ({}, {"cache": "cache"})}
    assert (len(ids), {path.name for path in Path("artifacts").iterdir()}) == (1, {"bundle", "run"})


def test_a_kill_at_any_step_loses_no_recent_run(train, tmp_path, monkeypatch):
    run = train()

    def plant(folder, name):
        record = run.record.model_copy(update={"id": name, "pseudonyms": {"name": name}})
        write_record(record, shutil.copytree(run.folder, folder) / "run.json")

    names = ["current", *map(str, range(KEPT))]
    for step in count():
        out, steps = tmp_path / f"{step}/run", count()
        for folder, name in zip([out, *history_of(out)], names, strict=False):
            plant(folder, name)

        def dying(move, steps=steps, step=step):
            def moved(*paths):
                move(*paths)
                if next(steps) == step:
                    raise KeyboardInterrupt

            return moved

        with monkeypatch.context() as patch:
            patch.setattr(Path, "rename", dying(Path.rename))
            patch.setattr(Path, "replace", dying(Path.replace))
            try:
                keep_replaced(RUN, out, out, run.record)
                break
            except KeyboardInterrupt:
                pass
        assert kept_runs(out)[1 - KEPT :] == names[1:-1]
        keep_replaced(RUN, out, out, run.record)
        assert (Run.open(out).id, kept_runs(out)) == ("current", names[:-1])
    assert step == KEPT + 1


@pytest.mark.parametrize("folder", ["run", "run.previous", "run.previous.5", "run.previous.6"])
@pytest.mark.parametrize("holds_a_run", [True, False])
def test_a_users_file_stops_training_and_stays(train, run, folder, holds_a_run):
    mine = Path("artifacts", folder)
    shutil.copytree(run.folder, mine) if holds_a_run else mine.mkdir(parents=True)
    (mine / "notes.txt").write_text("mine")
    with pytest.raises(ManyviewsError, match=rf"{folder} (also holds 'notes.txt'|exists and has no run)"):
        train(overwrite=True)
    assert (mine / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("name", ["manyviews/1/notes.txt", "manyviews/2/model.onnx", "manyviews/notes.txt"])
def test_a_users_file_in_a_triton_model_stops_export_and_stays(run, tmp_path, name):
    (mine := tmp_path / "triton" / name).parent.mkdir(parents=True)
    mine.write_text("mine")
    with pytest.raises(ManyviewsError, match="another --out"):
        manyviews.export(run, out=tmp_path / "triton", target="triton", overwrite=True)
    assert mine.read_text() == "mine"


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({}, {"label_column": "other"}),
        ({}, {"positive": "not ironic"}),
        ({"label_column": "rating"}, {"label_column": "rating", "positive": "2,3"}),
        ({"label_column": "rating", "positive": "3"}, {"label_column": "rating", "positive": "2,3"}),
    ],
)
@pytest.mark.slow
def test_another_question_needs_overwrite(train, first, second, monkeypatch):
    old, _ = train(**first), manyviews.export()
    with monkeypatch.context() as patch:
        patch.delattr(pipeline, "Embedder")  # it must be refused before any training
        with pytest.raises(ManyviewsError, match=r"run answers another question.*--overwrite"):
            train(**second)
    new = train(**second, overwrite=True)
    with pytest.raises(ManyviewsError, match=r"bundle answers another question.*--overwrite"):
        manyviews.export()
    assert (manyviews.export(overwrite=True).manifest.run_id, kept_runs()) == (new.id, [old.id])


@pytest.mark.parametrize("option", ["label_columns", "count_columns", "judgements"])
def test_every_layout_has_its_question_and_a_bundle_names_no_annotator(train, annotations, option):
    ironic = pl.col("label") == "ironic"
    columns = {
        "label_columns": {"rater_alice": ironic.first().cast(int), "rater_bob": ironic.last().cast(int)},
        "count_columns": {"no": (~ironic).sum(), "yes": ironic.sum()},
        "judgements": {"list": "[" + ironic.cast(int).cast(str).str.join(",") + "]"},
    }[option]
    both = {f"{question}_{name}": cells for question in "ab" for name, cells in columns.items()}
    annotations.group_by("text", maintain_order=True).agg(**both).write_csv("a.csv")
    first, second = ([name for name in both if name.startswith(question)] for question in "ab")
    first, second = ({option: each[0] if option == "judgements" else each} for each in (first, second))
    train(**first)
    with pytest.raises(ManyviewsError, match="another question"):
        train(**second)
    files = [path for path in manyviews.export().folder.rglob("*") if path.is_file()]
    assert not [path for path in files if b"rater_alice" in path.read_bytes()]


def test_another_spelling_of_a_question_is_the_same_one(train):
    first = train(label_column="rating", positive="2,3")
    assert train(label_column="Rating", positive=[3.0, 2]).record.question.id == first.record.question.id


def test_a_model_of_the_example_gives_way_to_any_question(train, encoder):
    example = manyviews.train(EXAMPLE_DATA, preset="instant", encoder=encoder)
    train(label_column="rating")
    assert kept_runs() == [example.id]


@pytest.mark.slow
@pytest.mark.parametrize("archive", ["format-1.zip", "format-2.zip"])
def test_an_earlier_releases_models_join_the_history_with_their_ids_and_question(train, archive):
    shutil.unpack_archive(STORED / archive, "stored")
    for name in ("run", "bundle"):
        shutil.copytree(f"stored/{name}", f"artifacts/{name}.previous")
    old = Run.open("stored/run")
    for seed in range(2):
        new, _ = train(seed=seed), manyviews.export()
    assert kept_runs()[1] == old.id == Bundle("artifacts/bundle.previous.2").manifest.run_id
    assert old.record.question == new.record.question
    assert manyviews.evaluate("a.csv", bundle="artifacts/bundle.previous.2").seen_in_training


def test_an_earlier_bundles_question_is_found_in_its_run(cli):
    shutil.unpack_archive(STORED / "format-2.zip", "artifacts")
    record = shutil.copytree("artifacts/run", Path("other")) / "run.json"
    record.write_text(record.read_text().replace('"label_column": "label"', '"label_column": "toxic"'))
    assert "came from 'label', and these from 'toxic'" in cli("export", "other").err
    assert cli("export").status == 0


@pytest.mark.slow
def test_the_documented_rollout_compares_with_the_model_in_service(cli, annotations, encoder, pytestconfig):
    page = (pytestconfig.rootpath / "docs/evaluation.md").read_text()
    *commands, deploy = re.search(r"```sh\n(manyviews train.*?)```", page, re.DOTALL)[1].split("&&")
    assert deploy.strip() == "./deploy.sh"
    annotations.write_csv("test.csv")

    def configure(table, batch):
        """Another source makes another model that is exactly as good."""
        table.write_csv("a.csv")
        settings = f"data = 'a.csv'\nencoder = '{encoder}'\npreset = 'instant'\nsource = 'batch {batch}'"
        Path("train.toml").write_text(settings)

    def roll_out():
        for command in commands:
            if (result := cli(*shlex.split(command)[1:])).status:
                break
        return result

    configure(annotations, 0)
    assert cli("train", "--config", "train.toml").status == cli("export").status == 0
    good = Bundle("artifacts/bundle").manifest
    flipped = pl.col("label").replace({"ironic": "not ironic", "not ironic": "ironic"})
    for batch in range(KEPT + 2):
        configure(annotations.with_columns(flipped), batch)
        result = roll_out()
        assert (result.status, "is not beside it" in result.out) == (3, False)
        assert Bundle("artifacts/bundle").manifest == good
    assert (len(kept_runs()), kept_runs()[-1]) == (KEPT + 1, good.run_id)

    configure(annotations, 1)
    assert roll_out().status == 0
    assert Bundle("artifacts/bundle").manifest.id == Bundle("artifacts/candidate").manifest.id != good.id
    assert Bundle("artifacts/bundle.previous").manifest == good
    configure(annotations, 2)
    assert (roll_out().status, len(kept_runs())) == (0, KEPT)


@pytest.mark.slow
def test_a_gate_on_the_previous_bundle_warns_once_it_may_not_be_in_service(cli, train):
    warned = []
    for batch in range(3):
        train(source=f"batch {batch}")
        manyviews.export()
        result = cli("evaluate", "--data", "a.csv", "--against", "artifacts/bundle.previous")
        warned.append((result.status, "only the last bundle that was replaced" in result.err))
    assert warned[1:] == [(0, False), (0, True)]
