"""`prevalence`, on simulated posts whose labels are known."""

import json
from datetime import datetime
from pathlib import Path

import polars as pl
import pytest
from lakes import covers, figures, filled, known_lake

import manyviews
from benchmarks.simulator.lakes import ROUTINES, check_lake
from benchmarks.simulator.runs import shares
from manyviews import ManyviewsError
from manyviews_score.answers import plot
from manyviews_score.answers import scored as scored_module

NO_FIGURE = None, None, None


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "a backwards model",
        "a class of 2%, drawn at random",
        "three labels a post",
        "a lake that grows, the last sample a fifth labelled",
        "a lake that grows, samples drawn apart and merged",
        "trained on the sample",
        "positives get a second label",
        "a tenth marked unsure",
        "groups of 3, 400 posts",
    ],
)
def test_every_interval_covers_the_truth(name):
    """Over 200 runs, intervals that cover 85% of the time pass with a chance of 1.5%, and 95% with 99.7%."""
    found = shares(check_lake, ROUTINES[name], 200)
    assert found.pop("refused") == 0
    assert min(found.values()) >= 181 / 200


def test_a_good_model_narrows_the_interval_and_a_useless_one_does_not():
    def width(model):
        lake = known_lake(model=model)
        (found,) = manyviews.prevalence(lake, labelled=filled(lake.sample(400, seed=0), lake))
        return found["high"] - found["low"]

    assert width("right") < 0.85 * width("blind") < width("backwards")


def test_with_every_label_there_is_no_doubt():
    lake = known_lake(days=4)
    for cell in manyviews.prevalence(lake, by="day", labelled=filled(lake, lake)):
        assert figures(cell) == pytest.approx([lake.filter(day=cell["day"])["truth"].mean()] * 3)


def test_without_labels_there_are_readings_and_no_share(cli, monkeypatch):
    monkeypatch.setattr(scored_module, "_WINDOW_ROWS", 300)
    status = pl.int_range(pl.len()).mod(10).replace_strict({0: "empty", 1: "unfamiliar"}, default="ok")
    lake = known_lake(days=4).with_columns(status=status, p_side_b=pl.col("probability") / 2)
    lake.write_parquet("out", partition_by="day")
    Path("people.csv").write_text("side,weight\nA,3\nB,1\n")
    command = "prevalence", "--input", "out", "--by", "day", "--weights", "people.csv"
    result = cli(*command, "--json", "--plot", "a.png")
    for cell in json.loads(result.out):
        own, population = lake.filter(day=cell["day"], status="ok"), cell["populations"]["side"]
        assert (cell["posts"], cell["empty"] + cell["unfamiliar"]) == (len(own), 200)
        assert cell["model_share"] == pytest.approx(own["probability"].mean())
        assert population["model_share"] == pytest.approx(0.875 * cell["model_share"])
        assert set(map(figures, [cell, population, *cell["perspectives"].values()])) == {NO_FIGURE}
    assert Path("a.png").read_bytes().startswith(b"\x89PNG")
    assert "manyviews sample" in result.err
    assert "not figures to report" in cli(*command).out


def test_the_second_reading_comes_from_the_results_or_their_bundle(score, bundle):
    score()
    score("--output", "scored.csv")
    (stored,), (bare,) = map(manyviews.prevalence, ("posts.scored.parquet", "scored.csv"))
    (told,) = manyviews.prevalence("scored.csv", bundle=bundle)
    assert bare["shifted_share"] is None
    assert told["shifted_share"] == pytest.approx(stored["shifted_share"], abs=0.01)


@pytest.mark.parametrize(
    ("votes", "estimand", "share"),
    [
        (["1", "0"], "one annotator", 1 / 2),
        (["11", "10"], "one annotator", 3 / 4),
        (["110", "100", "100"], "most annotators", 1 / 3),
        (["11", "100"], "most annotators", 1 / 2),
        (["110"] * 20 + ["10"], "most annotators", 20.5 / 21),
        (["1100", "1110"], "most annotators", 3 / 4),
    ],
)
def test_it_names_what_the_labels_estimate(votes, estimand, share):
    lake = known_lake().head(len(votes))
    labelled = pl.DataFrame({"id": lake["id"], "label": list(map(list, votes))}).explode("label")
    (found,) = manyviews.prevalence(lake, labelled=labelled)
    assert (found["estimand"], found["share"]) == (estimand, pytest.approx(share))


def test_one_persons_repeated_labels_are_no_majority():
    lake = known_lake()
    labelled = filled(lake.sample(100, seed=0), lake).with_columns(annotator=pl.lit("ann"))
    once, thrice = (manyviews.prevalence(lake, labelled=pl.concat([labelled] * n)) for n in (1, 3))
    assert once == thrice


@pytest.mark.parametrize("mark", ["?", "unsure", "Don't know", "-", "NA", ""])
def test_a_label_that_is_no_answer_is_left_out(mark):
    lake = known_lake().head(6)
    labelled = pl.DataFrame({"id": lake["id"], "label": ["1", "1", "0", "0", mark, mark]})
    (found,) = manyviews.prevalence(lake, labelled=labelled, positive=1)
    assert (found["share"], found["labelled"]) == (pytest.approx(0.5), 4)


def test_marking_or_keeping_only_one_class_is_refused():
    lake = known_lake()
    labelled = filled(manyviews.sample(lake, 200), lake)
    marked = [labelled.with_columns(label=pl.when(label=kept).then(kept)) for kept in (0, 1)]
    for table in *marked, labelled.filter(label=1):
        with pytest.raises(ManyviewsError, match="Fill in the other class"):
            manyviews.prevalence(lake, labelled=table)


def test_rows_that_were_skipped_here_and_there_count_as_unsure():
    lake = known_lake()
    labelled = filled(manyviews.sample(lake, 200), lake).cast({"label": pl.String})
    answer = pl.when(pl.int_range(200) % 7 > 0).then("label")
    blank, unsure = (labelled.with_columns(label=answer.otherwise(pl.lit(mark))) for mark in (None, "?"))
    assert manyviews.prevalence(lake, labelled=blank) == manyviews.prevalence(lake, labelled=unsure)


def test_rejected_work_and_copies_of_a_file_change_nothing():
    lake = known_lake()
    labelled = filled(manyviews.sample(lake, 200), lake)
    approved = labelled.with_columns(WorkerId=pl.lit("A1"), AssignmentStatus=pl.lit("Approved"))
    rejected = approved.with_columns(
        pl.col("label") * 0 + 1, WorkerId=pl.lit("A2"), AssignmentStatus=pl.lit("Rejected")
    )
    for table in pl.concat([approved, rejected]), pl.concat([labelled] * 3):
        assert manyviews.prevalence(lake, labelled=table) == manyviews.prevalence(lake, labelled=labelled)


@pytest.mark.parametrize("column", ["annotator", "rater_id", "Labeler", "completed_by"])
def test_a_group_needs_a_trait_of_people_and_not_one_of_posts(column):
    lake = known_lake()
    labelled = filled(lake.sample(200, seed=0), lake).with_columns(pl.int_range(200).mod(10).alias(column))

    def share(in_a):
        sides = labelled.with_columns(side=pl.when(in_a).then(pl.lit("a")).otherwise(pl.lit("b")))
        return manyviews.prevalence(lake, labelled=sides)[0]["perspectives"]["side_a"]["share"]

    assert share(pl.col(column) < 5) > 0
    assert share(pl.int_range(200) < 100) is None


def test_a_cell_without_majorities_gets_no_share_of_most_annotators():
    lake = known_lake((0.3, 0.3), model="blind")
    first, second = (filled(lake.filter(day=day).head(size), lake) for day, size in ((0, 200), (1, 10)))
    labelled = pl.concat([first, first, first.with_columns(label=1 - pl.col("label")), second])
    cells = manyviews.prevalence(lake, by="day", labelled=labelled)
    assert [cell["estimand"] for cell in cells] == ["most annotators", None]


def test_a_groups_interval_counts_its_members():
    lake = known_lake()

    def group(members):
        labelled = filled(lake.sample(600, seed=0), lake).with_columns(
            side=pl.lit("A"), annotator=pl.int_range(600) % members
        )
        strict = pl.col("annotator") % 3 == 0
        (found,) = manyviews.prevalence(lake, labelled=labelled.with_columns(pl.col("label") * ~strict))
        assert figures(found["perspectives"]["side_b"]) == NO_FIGURE
        return found["perspectives"]["side_a"]

    two, three, many = map(group, (2, 3, 300))
    assert (figures(two), three["annotators"]) == (NO_FIGURE, 3)
    assert three["high"] - three["low"] > 4 * (many["high"] - many["low"])


def test_cells_are_compared_with_each_other(cli):
    lake = known_lake((0.1, 0.5, 0.5))
    lake.write_parquet("scored.parquet")
    filled(manyviews.sample(lake, 600), lake).write_csv("labelled.csv")
    command = "prevalence", "--input", "scored.parquet", "--labelled", "labelled.csv", "--by", "day"
    cells = json.loads(cli(*command, "--json").out)
    gaps = {(cell["day"], gap["against"]["day"]): gap for cell in cells for gap in cell["differences"]}
    assert {pair: gap["low"] > 0 for pair, gap in gaps.items()} == {(1, 0): True, (2, 0): True, (2, 1): False}
    assert gaps[2, 0]["difference"] == pytest.approx(cells[2]["share"] - cells[0]["share"])
    assert "hold together" in cli(*command).out


@pytest.mark.parametrize(("people_per_day", "compared"), [(0, True), (3, False)])
def test_cells_that_different_people_labelled_are_not_compared(people_per_day, compared):
    lake = known_lake(days=2)
    annotator = pl.int_range(400) % 3 + people_per_day * pl.col("day")
    labelled = filled(lake.sample(400, seed=0), lake).with_columns(annotator=annotator)
    (gap,) = manyviews.prevalence(lake, by="day", labelled=labelled)[1]["differences"]
    assert (gap["low"] is not None) == compared


def test_the_plot_keeps_shares_of_posts_and_members_rates_apart(tmp_path, monkeypatch):
    lake, titles = known_lake(days=2), []
    labelled = filled(lake.sample(200, seed=0), lake).with_columns(side=pl.lit("a"))
    labelled = pl.concat(labelled.with_columns(annotator=number) for number in range(3))
    monkeypatch.setattr(plot, "save_picture", lambda figure, _: titles.extend(a.title for a in figure.axes))
    manyviews.prevalence(lake, by="day", labelled=labelled, plot=tmp_path / "a.png")
    posts, members = (title.get_text() for title in titles)
    assert "most annotators" in posts
    assert "one member" in members


@pytest.mark.parametrize("form", [None, "%Y-%m-%dT%H:%M:%SZ", "%F %T%.3f", "%a %b %d %T +0000 %Y"])
def test_a_time_counts_as_its_day_however_it_is_stored(form):
    time = datetime(2024, 1, 1) + pl.duration(days="day", seconds=pl.col("id").cast(pl.Int64))
    lake = known_lake(days=3).with_columns(at=time.dt.strftime(form) if form else time)
    cells = manyviews.prevalence(lake.to_pandas(), by="at")
    assert [cell["at"] for cell in cells] == ["2024-01-01", "2024-01-02", "2024-01-03"]


def test_labels_of_one_cell_speak_for_no_other():
    lake = known_lake(days=2, model="blind")
    first, second = manyviews.prevalence(lake, by="day", labelled=filled(lake.head(200), lake))
    assert covers(first, lake.filter(day=0))
    assert figures(second) == NO_FIGURE


def test_several_classes_need_the_positive_ones():
    posts = pl.DataFrame(
        {"prediction": [3], "probability_1": 0.2, "probability_2": 0.3, "probability_3": 0.5, "status": "ok"}
    )
    with pytest.raises(ManyviewsError, match="--positive"):
        manyviews.prevalence(posts)
    assert manyviews.prevalence(posts, positive="2,3")[0]["model_share"] == pytest.approx(0.8)


def test_a_sample_of_several_classes_may_answer_yes_or_no():
    scores = {f"probability_{name}": 1 / 3 for name in (-1, 0, 1)}
    posts = pl.DataFrame({"id": [1, 2, 3, 4], "prediction": 0, **scores, "status": "ok"})
    words = posts.select("id", label=pl.Series(["Yes", "no", "no", "no"]))
    assert manyviews.prevalence(posts, labelled=words, positive=-1)[0]["share"] == pytest.approx(0.25)
    with pytest.raises(ManyviewsError, match="write those words"):
        manyviews.prevalence(posts, labelled=words.with_columns(pl.col("label") == "Yes"), positive=-1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"by": "week"}, "no column 'week'"),
        ({"prefix": "x_"}, "not scored posts"),
        ({"lablled": 1}, "Unknown setting"),
        ({"plot": "share.txt"}, "png"),
        ({"weights": {"side": {"a": 1}}}, "leave out 'side_b'"),
        ({"weights": {"side": {"a": 1, "b": -1}}}, "not negative"),
        ({"labelled": pl.DataFrame({"id": ["1.2E+18"], "label": 1})}, "not among the scored"),
        ({"labelled": pl.DataFrame({"id": [1, 2], "label": ["cat", "dog"]})}, "--positive"),
        ({"labelled": pl.DataFrame({"id": [1], "label": None})}, "filled in"),
        ({"labelled": pl.DataFrame({"id": [1, 2], "label": ["rude", "fine"]}), "positive": 1}, "do not fit"),
        (
            {"labelled": pl.DataFrame({"id": [1, 2], "label": ["rude", "rudee"]}), "positive": "rude"},
            "looks like",
        ),
        ({"labelled": pl.DataFrame({"id": [1], "label": [[{"choice": 1}]]})}, "a row per judgement"),
        ({"positive": 0}, "one minus"),
    ],
)
def test_mistakes_are_named(settings, message):
    with pytest.raises(ManyviewsError, match=message):
        manyviews.prevalence(known_lake(), **settings)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["parquet", "arrow", "csv", "tsv", "jsonl"])
@pytest.mark.parametrize("in_folder", [False, True])
def test_filtered_results_are_refused_in_every_format(score, cli, posts, kind, in_folder):
    for day, part in enumerate(posts.iter_slices(200)):
        part.write_parquet(f"lake/day={day}/posts.parquet", mkdir=True)
    source, output = "lake" if in_folder else "posts.parquet", f"out.{kind}"
    options = "--output", output
    assert score(*options, "--where", "probability > 0.3", source=source).status == 0
    assert "--where" in cli("prevalence", "--input", output).err
    assert "--where" in cli("sample", "--input", output, "--size", 5, "--output", "sample.csv").err
    score(*options, "--overwrite", source=source)
    assert manyviews.prevalence(output)[0]["posts"] > 300


@pytest.mark.parametrize("kind", ["parquet", "csv", "ndjson"])
def test_doubled_results_are_refused(tmp_path, kind):
    lake = known_lake()
    for name, part in {"a": lake.head(3000), "b": lake.tail(1001)}.items():
        getattr(part, f"write_{kind}")(tmp_path / f"{name}.{kind}")
    with pytest.raises(ManyviewsError, match=rf"1 of 4,001 .* '2999', in .*a\.{kind} and .*b"):
        manyviews.prevalence(tmp_path)
