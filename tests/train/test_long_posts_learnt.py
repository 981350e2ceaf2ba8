"""What training learns about long posts: the usual label, the method and the penalty."""

import numpy as np
import polars as pl
import pytest
from planted import CUE, planted_posts, sentences

import manyviews
from manyviews_train.runs import combination

pytestmark = pytest.mark.slow

TABLE = {"by": [], "model": "table", "layers": [1]}


def scorer_of(run, **options):
    return manyviews.Scorer(
        manyviews.export(run, out=run.folder.with_name("bundle")), device="cpu", **options
    )


def cued_posts(labels, cues, count=300):
    """Labels in turn. Each post ends with its label's cue, if that has one."""
    label = np.resize(labels, count).tolist()
    texts = [f"{text} {cues.get(each, '')}" for text, each in zip(sentences(count, 0), label, strict=True)]
    return pl.DataFrame({"text": texts, "label": label})


def long_corpus(cues_of):
    """Posts of 40 sentences. `cues_of(label, random)` gives the sentences that get the cue."""
    random, texts, labels = np.random.default_rng(0), [], np.arange(300) % 2
    for seed, label in enumerate(labels):
        parts = sentences(40, seed)
        for at in cues_of(label, random):
            parts[at] += f" {CUE}"
        texts.append(" ".join(parts))
    return pl.DataFrame({"text": texts, "label": labels})


@pytest.mark.parametrize(
    "settings",
    [TABLE, {"by": []}, {"by": [], "model": "tuned", "learning_rate": 0.003}],
    ids=["table", "frozen", "tuned"],
)
def test_training_reads_the_end_of_a_long_post(trainer, settings):
    table = long_corpus(lambda label, _: [*range(30, 40)] * 2 * label)
    assert trainer(table, **settings).record.quality.auc > 0.9
    assert trainer(table, **settings, long_posts="truncate").record.quality.auc < 0.75


def test_real_long_posts_decide_the_method(trainer):
    def in_one_place(label, random):
        """As many cues under both labels, so that only their bunching tells the labels apart."""
        return [random.integers(40)] * 8 if label else np.arange(0, 40, 6)

    def all_over(label, random):
        return np.flatnonzero(random.random(40) < (0.5 if label else 0.2))

    methods = [
        trainer(long_corpus(cues), **TABLE).record.combination.method for cues in (in_one_place, all_over)
    ]
    assert methods == ["max", "mean"]


@pytest.mark.parametrize(
    ("labels", "method"),
    [
        ([1, 0, 0], "max"),
        (["hate", "not hate"], "max"),
        ([1, 0], "mean"),
        ([1, 1, 0], "mean"),
        (["positive", "negative", "negative"], "mean"),
        (["a", "b", "c"], "mean"),
        (["spam", "scam", "none"], "max"),
        (["very ironic", "a bit ironic", "not ironic"], "max"),
        (["happy", "neutral", "unhappy"], "mean"),
        (["favour", "against", "none"], "mean"),
        (["positive", "negative", "neutral", "neutral", "neutral"], "mean"),
        ([2, 1, 0, 0, 0], "max"),
        ([2, 0, 1, 1, 1], "mean"),
    ],
)
def test_after_short_posts_the_labels_names_and_shares_decide_the_method(trainer, labels, method):
    assert trainer(cued_posts(labels, {labels[0]: CUE}), **TABLE).record.combination.method == method


@pytest.mark.parametrize(
    ("harmless", "rude", "worse", "settings"),
    [
        ("neither", "offensive", "hate", {}),
        ("not hate", "explicit hate", "implicit hate", {}),
        ("other", "offensive", "hate", {}),
        (2, 1, 0, {"usual_label": "2"}),
    ],
)
def test_harm_is_found_and_explained_where_it_is_the_commonest_class(
    trainer, harmless, rude, worse, settings
):
    table = cued_posts([*[rude] * 7, harmless, harmless, worse], {rude: CUE, worse: "thanks"}, 600)
    run = trainer(table, **TABLE, scale="nominal", **settings)
    text = " ".join([*(f"{each} {CUE}" for each in sentences(5, 1)), *sentences(20, 2)])
    scored = scorer_of(run, explain=True).score([text]).row(0, named=True)
    assert (scored["prediction"], scored["evidence"][0]["text"]) == (rude, CUE)


@pytest.mark.parametrize(
    ("labels", "message"), [([0, 2, 3], "not one of the labels"), ([0, 1], "--positive")]
)
def test_a_usual_label_that_cannot_be_is_refused(trainer, labels, message):
    with pytest.raises(manyviews.ManyviewsError, match=message):
        trainer(cued_posts(labels, {}), **TABLE, usual_label=1)


def test_under_the_mean_the_evidence_is_for_the_posts_own_label(trainer):
    table = cued_posts(["a", "b", "c", "c"], {"a": CUE, "b": "thanks"})
    text = " ".join([*(f"{each} {CUE}" for each in sentences(30, 1)), *["thanks the"] * 15])
    scored = scorer_of(trainer(table, **TABLE, long_posts="mean"), explain=True).score([text])
    assert (scored["prediction"].item(), scored["evidence"].item()[0]["text"]) == ("a", CUE)


@pytest.mark.parametrize("seed", range(3))
def test_a_few_examples_of_long_posts_or_of_harm_do_not_bring_the_mean(trainer, seed):
    labels, long_texts = ["hate", *["not hate"] * 19], [" ".join(sentences(30, n)) for n in range(100)]
    long_posts = pl.DataFrame({"text": long_texts, "label": np.resize(labels, 100)})
    table = pl.concat([cued_posts(labels, {"hate": CUE}, 200), long_posts])
    learnt = trainer(table, **TABLE, seed=seed, max_tokens=64).record.combination
    assert learnt.method == "max"
    assert 0 < learnt.penalty < 0.5


@pytest.mark.parametrize(("words", "classes", "repeats"), [(16, 2, 0), (3, 2, 200), (8, 4, 0)])
def test_the_penalty_keeps_weak_cues_from_adding_up_and_strong_ones_found(trainer, words, classes, repeats):
    """Every word leans a little, so the strongest of many harmless passages would be flagged."""
    random, vocabulary = np.random.default_rng(0), sorted(set(" ".join(sentences(50, 0)).split()))
    drawn = random.integers(len(vocabulary), size=(4000, words))
    lean = np.linspace(-1, 1, len(vocabulary))[drawn].sum(axis=1) / np.sqrt(words)
    has_cue = np.arange(4000) % 8 == 0
    is_harm = has_cue | (random.logistic(size=4000) + 2 * lean > 2.5)
    texts = [
        " ".join([*np.take(vocabulary, row), *[CUE] * cue])
        for row, cue in zip(drawn, has_cue.tolist(), strict=True)
    ]
    table = pl.DataFrame({"text": texts, "label": is_harm * random.integers(1, classes, 4000)})
    repeated = pl.DataFrame(
        {"id": range(repeats), "text": ["so"] * repeats, "label": [0] * repeats},
        {"id": int, "text": str, "label": int},
    )
    table = pl.concat([table.with_row_index("id", 1000).cast({"id": int}), repeated])
    scorer = scorer_of(trainer(table, **TABLE, scale="nominal"))

    pool = scorer.score(table["text"].head(4000).filter(~is_harm)).filter(prediction=0)["text"]
    alone = [". ".join(pool.sample(800 // words, seed=seed)) for seed in range(40)]
    with_cues = [f"{text}. {' '.join([CUE] * 4)}" for text in alone]
    assert scorer.manifest.combination.penalty > 0
    assert (scorer.score(alone)["prediction"] != 0).mean() < 0.3
    assert (scorer.score(with_cues)["prediction"] != 0).mean() > 0.9


def test_the_penalty_is_learnt_from_posts_that_the_network_did_not_see(trainer, monkeypatch):
    seen, held_out = [], combination._held_out
    monkeypatch.setattr(
        combination, "_held_out", lambda *given: seen.append((*given, held_out(*given))) or seen[0][-1]
    )
    trainer(planted_posts(), **TABLE)
    served, fit, _, held = seen[0]
    unseen = fit.training_set.dataset.posts["text"].filter(fit.split.folds[0].unseen)
    assert sorted(held.posts["text"]) == sorted(unseen)
    assert held.model.network.encoders == fit.first_fold_network.encoders != served.network.encoders
