"""Emoji are told apart by every kind of vocabulary and model."""

import numpy as np
import polars as pl
import pytest
from tiny import KINDS

import manyviews
from manyviews_score.format.cleaning import CLEANING
from manyviews_train.encoding.emoji_tokens import emoji_names
from manyviews_train.encoding.encoders import Encoder


@pytest.fixture(scope="module", params=KINDS)
def ids_of(request, encoders):
    tokenizer = Encoder(encoders(request.param)).tokenizer(128, 0, CLEANING)
    return lambda texts: [tuple(row) for row in tokenizer.encode(pl.Series(texts)).passages.to_lists()]


def test_every_emoji_has_ids_of_its_own(ids_of):
    # Cleaning spells a few as letters, such as ™, and the tiny vocabularies lack some of those.
    symbols = [
        *(each for each in emoji_names() if each >= "\U0001f300" or len(each) == 2),
        "👍🏻",
        "👍🏿",
        "❤️",
    ]
    assert len(set(ids_of([f"so {symbol}" for symbol in symbols]))) == len(symbols) > 1000


@pytest.mark.parametrize("symbol", ["🙄", "♡", "❤️", "🇧🇷", "👩\u200d🔬"])
def test_a_word_that_touches_an_emoji_is_kept(ids_of, symbol):
    alone, before, after, other = ids_of(["great", f"great{symbol}", f"{symbol}great", f"{symbol}train"])
    assert before[: len(alone) - 1] == alone[:-1]
    assert after != other


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"model": "table", "layers": [1]},
        pytest.param({"model": "tuned", "learning_rate": 0.003, "epochs": 6}, marks=pytest.mark.slow),
    ],
    ids=["frozen", "table", "tuned"],
)
def test_a_label_that_emoji_decide_is_learnt_and_exported(trainer, encoders, settings):
    label = np.arange(200) % 2
    texts = [f"the train {number // 2} again {'🎉🔪'[each]}" for number, each in enumerate(label)]
    run = trainer(pl.DataFrame({"text": texts, "label": label}), by=[], encoder=encoders("bert"), **settings)
    assert run.record.quality.auc > 0.95
    scorer = manyviews.Scorer(manyviews.export(run, out=run.folder.with_name("bundle")), device="cpu")
    assert scorer.score(["the train 7 again 🎉", "the train 7 again 🔪"])["prediction"].to_list() == [0, 1]
