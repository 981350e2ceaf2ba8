"""`--explain`: the words for which a post was flagged."""

import json
from pathlib import Path

import polars as pl
import pytest
from planted import CUE, planted_posts, sentences
from polars.testing import assert_frame_equal

import manyviews
from manyviews_score.format.tokens import PostTokenizer

BEFORE, AFTER = (" ".join(sentences(200, seed)) for seed in (1, 2))


@pytest.fixture(scope="module")
def explaining(cue_bundle):
    return manyviews.Scorer(cue_bundle, device="cpu", explain=True)


@pytest.fixture(scope="module")
def explained(bundle, posts):
    return manyviews.Scorer(bundle, device="cpu", precision="fp32", explain=True).score(posts.head(120))


@pytest.mark.parametrize(
    ("before", "word", "after"),
    [
        ("the train is ", "great", " again"),
        ("RT @a: \u200b &amp; 🙃 https://a.org/great the ", "great", "."),
        ('<p title="great">the <a href="https://a.org">train</a> <b>', "great", "</b></p>"),
        ("𝐭𝐡𝐞 ﬁ ", "𝐠𝐫𝐞𝐚𝐭", " 𝐢𝐬"),
        ("the ", "gre&#97;t", ", so"),
    ],
)
def test_the_cue_is_found_at_its_place_in_the_original(explaining, before, word, after):
    strongest = explaining.score([before + word + after])["evidence"].item()[0]
    assert (strongest["text"], strongest["start"], strongest["end"]) == (
        word,
        len(before),
        len(before + word),
    )


@pytest.mark.parametrize(
    ("before", "after"), [("", AFTER), (BEFORE, AFTER), (BEFORE, "")], ids=["start", "middle", "end"]
)
def test_a_long_post_is_explained_by_its_strongest_passage_alone(
    explaining, cue_scorer, monkeypatch, before, after
):
    rows, text = [], f"{before} {CUE} {CUE} {CUE} {after}"
    probabilities = explaining.engine.probabilities
    monkeypatch.setattr(
        explaining.engine, "probabilities", lambda each: rows.append(len(each)) or probabilities(each)
    )
    evidence = explaining.score([text])["evidence"].item()
    assert [text[word["start"] : word["end"]] for word in evidence] == [CUE] * 3
    assert sum(rows) <= 2 + cue_scorer.manifest.preprocessing.cutting.passage_tokens


def test_leaving_out_an_emoji_does_not_join_its_neighbours(explaining, monkeypatch):
    tried, encode = [], PostTokenizer.encode
    monkeypatch.setattr(
        PostTokenizer, "encode", lambda self, texts, *rest: tried.extend(texts) or encode(self, texts, *rest)
    )
    explaining.score([f"so {CUE}🙄🙄the, {CUE}"])
    assert {f"so {CUE} the, {CUE}", f"so🙄🙄the, {CUE}", f"so {CUE}🙄🙄, {CUE}"} <= set(tried)


def test_posts_that_are_not_flagged_cost_no_pass(explaining, monkeypatch):
    monkeypatch.setattr(explaining.engine, "probabilities", None)
    scored = explaining.score(["the train is late", "", None, "Поезд опять опаздывает great"])
    assert scored["evidence"].to_list() == [[]] * 4
    assert scored.drop("text").schema == explaining.schema


def test_a_post_of_one_word_has_it_as_evidence(explaining):
    scored = explaining.score([f"  {CUE}"]).row(0, named=True)
    effect = pytest.approx(scored["probability"] - explaining.threshold)
    assert scored["evidence"] == [{"text": CUE, "start": 2, "end": 7, "effect": effect}]


def test_an_effect_is_the_fall_in_probability_without_the_word(bundle, explained):
    scorer, flagged = (
        manyviews.Scorer(bundle, device="cpu", precision="fp32"),
        pl.col("prediction") == "ironic",
    )
    assert_frame_equal(explained.drop("evidence"), scorer.score(explained.select("id", "text", "context")))
    assert explained.filter(~flagged)["evidence"].list.len().sum() == 0
    gaps = []
    for post in explained.filter(flagged, pl.col("evidence").list.len() > 0).iter_rows(named=True):
        effects, word = [each["effect"] for each in post["evidence"]], post["evidence"][0]
        assert effects == sorted(effects, reverse=True)[:3]
        without = post["text"][: word["start"]].removesuffix(" ") + post["text"][word["end"] :]
        gaps.append(
            post["probability"]
            - scorer.score([without], [post["context"]])["probability"].item()
            - word["effect"]
        )
    assert len(gaps) > 20
    assert pl.Series(gaps).abs().quantile(0.9) < 1e-4  # cleaning may read what is left in another way


@pytest.mark.parametrize("scale", ["nominal", "ordinal"])
def test_with_more_classes_any_but_the_usual_one_is_explained(trainer, scale):
    table = planted_posts().with_row_index()
    is_worse = (pl.col("label") == 1) & (pl.col("index") % 2 == 0)
    table = table.select(
        text=pl.when(is_worse).then(pl.col("text") + " thanks").otherwise("text"),
        label=pl.col("label") + is_worse,
    )
    run = trainer(table, by=[], model="table", layers=[1], scale=scale)
    scorer = manyviews.Scorer(manyviews.export(run, out=run.folder.with_name("bundle")), explain=True)
    scored = scorer.score(table.head(30).drop("label"))
    strongest = scored["evidence"].list.first().struct.field("text")
    assert set(zip(scored["prediction"], strongest, strict=True)) - {(2, CUE)} == {
        (0, None),
        (1, CUE),
        (2, "thanks"),
    }


@pytest.mark.slow
def test_on_a_scale_a_word_is_not_blamed_for_lowering_a_rating_that_is_still_flagged(trainer):
    label = pl.Series([0, 0, 0, 1, 2] * 100)
    text = pl.Series(sentences(500, 0)) + label.replace_strict({0: "", 1: f" {CUE} thanks", 2: f" {CUE} so"})
    run = trainer(
        pl.DataFrame({"text": text, "label": label}), by=[], model="table", layers=[1], scale="ordinal"
    )
    scorer = manyviews.Scorer(manyviews.export(run, out=run.folder.with_name("bundle")), explain=True)
    post = f"the train is late again {CUE} thanks"
    found = scorer.score([post]).row(0, named=True)
    word = found["evidence"][0]
    without = scorer.score([post[: word["start"] - 1] + post[word["end"] :]])
    assert found["prediction"] == 1
    assert word["effect"] == pytest.approx(without["probability_0"].item() - found["probability_0"], abs=1e-4)


@pytest.mark.parametrize("run_of", ["😂" * 300, "!" * 300])
def test_a_long_run_before_the_cue_does_not_hide_it(explaining, run_of):
    evidence = explaining.score([f"{run_of} the {CUE} {CUE} {CUE} train"])["evidence"].item()
    assert evidence[0]["text"] == CUE


@pytest.mark.parametrize(("tags", "words"), [(200, []), (0, [CUE] * 3)])
def test_no_evidence_is_given_for_a_passage_that_may_lie_past_the_limit(explaining, monkeypatch, tags, words):
    monkeypatch.setattr("manyviews_score.runtime.evidence._MOST_CHARS", 2000)
    post = f"{BEFORE[:1500]} {'<br>' * tags}{CUE} {CUE} {CUE}"
    scored = explaining.score([post])
    assert (scored["prediction"].item(), [each["text"] for each in scored["evidence"].item()]) == (1, words)


@pytest.mark.parametrize("kind", ["parquet", "jsonl", "csv", "arrow"])
def test_every_output_holds_the_same_evidence(score, explained, kind):
    assert score("--explain", "--precision", "fp32", "--output", f"out.{kind}").status == 0
    read = {
        "parquet": pl.read_parquet,
        "jsonl": pl.read_ndjson,
        "csv": pl.read_csv,
        "arrow": pl.read_ipc_stream,
    }
    cells = read[kind](f"out.{kind}")["evidence"].head(120).to_list()
    found = [[word["start"] for word in (json.loads(cell) if kind == "csv" else cell)] for cell in cells]
    assert found == [[word["start"] for word in cell] for cell in explained["evidence"].to_list()]


def test_where_reads_evidence_as_a_list_whatever_the_output(score):
    assert score("--explain", "--where", "array_length(evidence) > 0", "--output", "out.csv").status == 0
    assert set(pl.read_csv("out.csv")["prediction"]) == {"ironic"}


def test_a_result_without_evidence_does_not_pass_for_one_with_it(score):
    assert score().status == 0
    assert "--overwrite" in score("--explain").err


def test_the_report_says_what_a_mistake_was_flagged_for(cue_bundle, tmp_path):
    wrong = pl.DataFrame(
        {"text": f"my work is <b>{CUE}</b> so", "label": 0}, schema_overrides={"label": pl.Int64}
    )
    manyviews.evaluate(
        pl.concat([planted_posts(30), wrong]), bundle=cue_bundle, report=tmp_path / "report.html"
    )
    assert f"flagged the post mostly for “{CUE}”" in (tmp_path / "report.html").read_text()


def test_a_message_in_pieces_is_scored_and_explained_as_its_text(score, cue_bundle):
    pieces = ["the train is ", {"type": "bold", "text": CUE}, " again"]
    Path("chat.json").write_text(json.dumps([{"text": f"the train is {CUE} again"}, {"text": pieces}]))
    assert score("--bundle", cue_bundle, "--explain", "--output", "out.jsonl", source="chat.json").status == 0
    plain, joined = map(json.loads, Path("out.jsonl").read_text().splitlines())
    assert joined == plain | {"text": pieces}
    Path("odd.json").write_text(json.dumps([{"text": "a"}, {"text": {"en": "b"}}]))
    assert "cannot be read as text" in score("--bundle", cue_bundle, source="odd.json").err
