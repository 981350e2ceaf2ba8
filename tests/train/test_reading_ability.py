"""Other languages, and models that have learnt nothing."""

import json

import numpy as np
import polars as pl
import pytest
from tiny import KINDS

from manyviews_export.card import model_card
from manyviews_score.format.cleaning import CLEANING
from manyviews_score.format.tokens import PostTokenizer
from manyviews_train.data import languages
from manyviews_train.encoding.encoders import Encoder
from manyviews_train.encoding.familiarity import fit_familiarity
from manyviews_train.fit.metrics import beats_chance
from manyviews_train.runs.run import Run

GERMAN = "Der Zug fällt heute schon wieder aus, und niemand hält es für nötig, uns Bescheid zu geben"
# A tiny vocabulary spells out most words, so it tells only scripts apart. The package test has a real one.
FOREIGN = {
    "el": "Το τρένο άργησε πάλι σήμερα και κανείς δεν μας είπε γιατί",
    "zh": "今天火车又晚点了，而且没有人告诉我们原因",
    "ru": "Поезд опять опаздывает, и никто даже не подумал предупредить пассажиров",
    "ar": "تأخر القطار مرة أخرى اليوم ولم يكلف أحد نفسه عناء إخبار الركاب",
}


def test_an_unfamiliar_post_keeps_its_probabilities_and_has_no_prediction(scorer):
    english = "The train is late again, and nobody has told us why"
    scored = scorer.score([*FOREIGN.values(), english], [english] * 4 + [FOREIGN["ru"]])
    assert scored["status"].to_list() == ["unfamiliar"] * 4 + ["ok"]
    assert scored["prediction"].is_null().to_list() == [True] * 4 + [False]
    assert scored.select("probability", "^p_.*$", "disagreement").null_count().sum_horizontal().item() == 0


@pytest.mark.parametrize("kind", KINDS)
def test_what_is_familiar_follows_the_training_posts(encoders, posts, kind):
    tokenizer, texts = Encoder(encoders(kind)).tokenizer(128, 0, CLEANING), posts["text"]
    familiarity, left_out = fit_familiarity(tokenizer, texts.head(240))
    assert left_out.mean() <= 0.02
    assert (
        familiarity.of(tokenizer.encode(texts.tail(120)), tokenizer.preprocessing) > familiarity.limit
    ).mean() <= 0.05
    russian = pl.Series([f"{FOREIGN['ru']} " * 3])
    assert familiarity.of(tokenizer.encode(russian), tokenizer.preprocessing)[0] > familiarity.limit
    bilingual, _ = fit_familiarity(tokenizer, pl.concat([texts, *[russian] * 40]))
    is_familiar = bilingual.of(tokenizer.encode(russian), tokenizer.preprocessing)[0] <= bilingual.limit
    assert is_familiar == (kind in ("roberta", "modernbert"))  # the other vocabularies cannot spell it


@pytest.fixture(params=KINDS)
def strangeness(request, encoders, posts):
    tokenizer = Encoder(encoders(request.param)).tokenizer(128, 0, CLEANING)
    if '"#"' not in tokenizer.definition:  # the example has no hashtags, so two capitals give up their tokens
        definition = tokenizer.definition.replace('"W"', '"#"').replace('"N"', '"_"')
        tokenizer = PostTokenizer(definition, tokenizer.preprocessing)
    familiarity, _ = fit_familiarity(tokenizer, posts["text"])
    return lambda *texts: (
        familiarity.of(tokenizer.encode(pl.Series(texts)), tokenizer.preprocessing) - familiarity.limit
    )


def test_hashtags_are_not_counted_and_what_follows_them_is(strangeness):
    plain, tagged, followed = strangeness(
        "so late", "so late #bausfall #sht_vwk #thetrain", "so late #bus ausfall"
    )
    assert plain == tagged != followed


@pytest.mark.parametrize("strangeness", ["bert", "xlm-roberta"], indirect=True)
def test_a_text_of_mostly_unknown_tokens_is_unfamiliar_however_short(strangeness):
    assert (strangeness("ᚠᚢᚦ", "ᚠ ᚢ, ᚦ the!", "the train ᚠ", "no ♡ ✓ ░░░ 🙄", "?!") > 0).tolist() == [
        True
    ] * 2 + [False] * 3


def test_the_strangeness_table_does_not_tell_what_one_post_said(encoder, posts):
    tokenizer = Encoder(encoder).tokenizer(128, 0)
    ids = tokenizer.encode(posts["text"]).passages.rows()
    posts_with = np.bincount(np.concatenate([np.unique(row) for row in ids]), minlength=900)
    table = fit_familiarity(tokenizer, posts["text"])[0].strangeness[:900]
    rare, absent = set(table[np.isin(posts_with, [1, 2])]), set(table[posts_with == 0])
    assert rare
    assert rare <= absent
    assert set(table[posts_with >= 3]) - absent


def test_a_jobs_figures_stand_beside_trainings(cli, bundle, scorer, posts):
    foreign = pl.DataFrame({"text": [*FOREIGN.values()] * 10 + [""], "context": "Rain"})
    pl.concat([posts.drop("id"), foreign]).write_parquet("posts.parquet")
    command = ["score", "--input", "posts.parquet", "--bundle", bundle, "--overwrite"]
    drift, scored = json.loads(cli(*command, "--json").out)["drift"], pl.read_parquet("posts.scored.parquet")
    read = scored.drop_nulls("prediction")
    assert {name: figure["job"] for name, figure in drift.items()} == pytest.approx(
        {
            "unfamiliar_share": (scored["status"] == "unfamiliar").sum() / 400,
            "flagged_rate": (read["prediction"] == "ironic").mean(),
            "mean_probability": read["probability"].mean(),
        }
    )
    assert drift["unfamiliar_share"]["held_out"] <= 0.02 < 0.1 <= drift["unfamiliar_share"]["job"]
    assert drift["mean_probability"]["held_out"] == pytest.approx(read["probability"].mean(), abs=0.03)
    assert "held out in training" in cli(*command).out
    other_cut = json.loads(cli(*command, "--json", "--threshold", 0.9).out)["drift"]
    assert other_cut["flagged_rate"]["held_out"] is None


@pytest.mark.parametrize(
    ("foreign_posts", "names_german", "multilingual"),
    [(0, False, False), (10, True, False), (200, True, True)],
)
def test_training_takes_an_encoder_that_reads_the_data(
    cli, annotations, encoders, monkeypatch, foreign_posts, names_german, multilingual
):
    choices = str(encoders("roberta")), str(encoders("xlm-roberta"))
    monkeypatch.setitem(languages.ENCODERS, "default", choices)
    extra = [(f"{GERMAN} {n}", ["ironic", "not ironic"][n % 2]) for n in range(foreign_posts)]
    table = annotations.select("text", "label")
    pl.concat([table, pl.DataFrame(extra, table.schema, orient="row")]).write_csv("a.csv")
    result = cli("train", "--data", "a.csv")
    record = Run.open("artifacts/run").record
    assert record.config["encoder"] == choices[multilingual]
    assert ("multilingual encoder" in result.err) == multilingual
    assert "English" in model_card(record, [])
    assert ("German" in model_card(record, [])) == names_german


@pytest.mark.parametrize("learnable", [False, True])
def test_a_model_no_better_than_chance_says_so(cli, posts, encoder, learnable):
    noise = np.random.default_rng(0).integers(2, size=len(posts))
    cue = pl.Series(np.where(noise, "great great ", "no no ")) if learnable else ""
    posts.with_columns(text=cue + pl.col("text"), label=noise).write_csv("a.csv")
    printed = cli("train", "--data", "a.csv", "--encoder", encoder).out
    card = model_card(Run.open("artifacts/run").record, [])
    assert ["no better than chance" in text for text in (printed, card)] == [not learnable] * 2


@pytest.mark.slow
@pytest.mark.parametrize(("classes", "copies"), [(2, 1), (2, 6), (4, 1)])
def test_luck_seldom_beats_chance(classes, copies):
    random, family = np.random.default_rng(0), np.repeat(np.arange(150), copies)
    wins = 0
    for _ in range(300):
        truth, probability = random.integers(classes, size=150), random.dirichlet([1] * classes, 150)
        wins += beats_chance(truth[family], probability[family], family % 5, family, False)
    assert wins / 300 < 0.02


@pytest.mark.parametrize("sizes", [[10] * 20, [40] * 5, [500, 500, 1, 1]])
def test_a_good_model_beats_chance_however_many_and_rare_its_classes(sizes):
    random, truth = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    is_learnt = np.array(sizes) > 1
    scores = random.normal(size=(len(truth), len(sizes))) + 0.8 * np.diag(is_learnt)[truth]
    posts = np.append(np.arange(len(truth)), [0] * 300)  # one text is repeated often
    assert beats_chance(truth[posts], scores[posts], posts % 5, posts, cross_validated=True)


def test_a_good_model_beats_chance_where_each_text_comes_with_both_labels_in_turn():
    truth, text = np.arange(200) % 2, np.arange(200) // 2
    assert beats_chance(truth, np.eye(2)[truth], text % 5, text, cross_validated=True)


@pytest.mark.parametrize("labels", ["01234", "10000"])
def test_labels_that_repeat_in_row_order_get_an_auc(trainer, posts, labels):
    label = pl.Series(np.resize(list(labels), 200))
    cue = label.replace_strict(list("01234"), ["great ", "no ", "train ", "thanks ", "the "])
    table = posts.unique("text", maintain_order=True).head(200)
    record = trainer(
        table.with_columns(text=cue + cue + pl.col("text"), label=label), by=[], model="table", layers=[1]
    ).record
    assert record.beats_chance
    assert record.quality.auc > 0.9
