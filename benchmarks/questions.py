"""Several questions in one model: GoEmotions' 28 labels, and ToLD-Br's six beside a model for each."""

import argparse
import time
from pathlib import Path
from statistics import fmean, median

import numpy as np
import polars as pl
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, precision_recall_curve, roc_auc_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MultiLabelBinarizer

import manyviews
from benchmarks.contest import Contest, add_arguments, run_json, save_encoder
from benchmarks.cpu import PEERS
from benchmarks.inputs import real_posts, recombined
from manyviews_score.format.bundle import Bundle
from manyviews_score.format.text_tables import describe_network
from manyviews_train.encoding.encoders import Encoder
from manyviews_train.runs.run_record import RunFolder

TOXIC = ["obscene", "insult", "homophobia", "racism", "misogyny", "xenophobia"]


def bundle_of(folder, data, args, **settings):
    """Trained and exported, unless an earlier run of this script did that."""
    if not (folder / "run").exists():
        started = time.perf_counter()
        manyviews.train(data, out=folder / "run", cache=args.cache, **settings)
        print(f"{folder.name}: trained in {time.perf_counter() - started:,.0f} s", flush=True)
    if not (folder / "bundle").exists():
        manyviews.export(folder / "run", out=folder / "bundle")
    return Bundle(folder / "bundle")


def emotion_bundle(args, preset):
    data = pl.read_parquet(args.corpora / "goemotions/train.parquet")
    settings = {"preset": preset}
    if preset == "best" and args.best_posts:
        data = data.sample(args.best_posts, seed=0)
        settings["long_posts"] = "mean"  # learning a rule for each question takes longer than the rest
    return bundle_of(args.work / "goemotions" / preset, data, args, **settings)


def emotions(args):
    dev = pl.read_parquet(args.corpora / "goemotions/dev.parquet")
    for preset in args.presets:
        bundle = emotion_bundle(args, preset)
        found = manyviews.evaluate(dev, bundle=bundle.folder)
        # A label that was too rare to learn is never given, so its F1 is 0.
        learnt, labels = len(found.questions), dev["label"].explode().n_unique()
        network = describe_network(bundle.manifest.provenance)
        yield f"{preset}, {network}: macro-F1 {found.positive_f1 * learnt / labels:.3f}, AUC {found.auc:.3f}"


def _best_cut(truth, scores):
    precision, recall, cuts = precision_recall_curve(truth, scores)
    return cuts[np.argmax((precision * recall / np.maximum(precision + recall, 1e-9))[:-1])]


def tfidf(args):
    """Words and their pairs, with each label's cut chosen on a tenth of the training posts."""
    train, dev = (pl.read_parquet(args.corpora / f"goemotions/{name}.parquet") for name in ("train", "dev"))
    binariser, held = MultiLabelBinarizer().fit(train["label"].to_list()), len(train) // 10
    labels, truth = (binariser.transform(each["label"].to_list()) for each in (train, dev))
    words = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True)
    model = make_pipeline(words, OneVsRestClassifier(LogisticRegression(class_weight="balanced")))
    model.fit(train["text"][held:], labels[held:])
    cuts = list(map(_best_cut, labels[:held].T, model.decision_function(train["text"][:held]).T))
    scores = model.decision_function(dev["text"])
    f1, auc = f1_score(truth, scores >= cuts, average="macro"), roc_auc_score(truth, scores)
    yield f"scikit-learn, one-against-rest TF-IDF: macro-F1 {f1:.3f}, AUC {auc:.3f}"


def _spread(values, form):
    return f"{median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def emotion_speed(args):
    """In turns. A peer's 28 heads have no weights, since it is only timed."""
    contest, encoder = Contest(args, "cpu", "goemotions"), Encoder(args.encoder)
    heads, sample = contest.work / "heads.npz", contest.work / "sample.parquet"
    np.savez(heads, weights=np.zeros((encoder.config.hidden_size, 28), np.float32), bias=np.zeros(28))
    real_posts(contest.train_file).head(128).write_parquet(sample)
    peer_options = [
        *("--encoder", save_encoder(encoder, contest.work), "--heads", heads, "--sample", sample),
        *("--input", contest.input(args.posts), "--work", contest.work, "--repeats", args.repeats),
        *("--batch-sizes", 4, 8, 16, "--tuning-rows", args.posts // 6),
    ]
    times_the_posts = {"default": 20, "instant": 400, "best": 1}
    rates = {name: [] for name in (*args.peers, *args.presets)}
    for _ in range(args.turns):
        for peer in args.peers:
            script = f".venv-peers-{PEERS[peer]}/bin/python", Path(__file__).with_name("peers.py")
            rates[peer].append(run_json(*script, peer, *peer_options)["rate"])
        for preset in args.presets:
            posts = contest.input(times_the_posts[preset] * args.posts)
            rates[preset].append(contest.time_job(emotion_bundle(args, preset), posts)["rate"])
    fastest_peer = np.max([rates[peer] for peer in args.peers], axis=0)
    for name, each in rates.items():
        ratio = _spread(each / fastest_peer, ".1f")
        yield f"{name}: {_spread(each, ',.0f')} posts/s, {ratio} x the best peer"


def toxic_split(args):
    """Every third post is held out."""
    rows = pl.read_parquet(args.corpora / "told-br/annotations.parquet")
    return rows.filter(pl.col("id") % 3 > 0), rows.filter(pl.col("id") % 3 == 0)


def toxic_bundles(args):
    """The joint one, and then one for each question."""
    train, work = toxic_split(args)[0], args.work / "told-br"
    questions = {"joint": TOXIC} | {name: name for name in TOXIC}
    return [
        bundle_of(work / name, train, args, by="annotator", label_column=each)
        for name, each in questions.items()
    ]


def toxicity(args):
    test, (joint, *apart) = toxic_split(args)[1], toxic_bundles(args)
    together = [each.auc for each in manyviews.evaluate(test, bundle=joint.folder).questions.values()]
    alone = [manyviews.evaluate(test, bundle=each.folder).auc for each in apart]
    networks = [describe_network(each.manifest.provenance) for each in (joint, *apart)]
    for name, network, *areas in zip(TOXIC, networks[1:], together, alone, strict=True):
        yield f"{name}: AUC {areas[0]:.3f} joint, {areas[1]:.3f} apart ({network})"
    yield f"Mean: {fmean(together):.3f} joint ({networks[0]}), {fmean(alone):.3f} apart"


def toxic_speed(args):
    contest, bundles = Contest(args, "cpu", "told-br"), toxic_bundles(args)
    posts = contest.work / "posts.parquet"
    recombined(real_posts(args.corpora / "told-br/annotations.parquet"), 10 * args.posts).write_parquet(posts)
    rates = np.array([[contest.time_job(each, posts)["rate"] for each in bundles] for _ in range(args.turns)])
    joint, of_six = rates[:, 0], 1 / (1 / rates[:, 1:]).sum(axis=1)
    yield f"Posts/s: {_spread(joint, ',.0f')} joint, {_spread(of_six, ',.0f')} for the six together"
    yield f"Each of the six: {np.median(rates[:, 1:], axis=0).round().tolist()}"
    yield f"Ratio: {_spread(joint / of_six, '.1f')}"


def _widest_gaps(bundle, texts, teams):
    """By question, between the mean scores of two annotators: of one team, and of any."""
    scored = manyviews.Scorer(bundle).score(texts)
    name_of = {
        person: name
        for name, person in RunFolder.open(bundle.folder.with_name("run")).record.pseudonyms.items()
    }
    for question in TOXIC:
        means = np.array(
            [[scored[f"{question}_p_{name_of[person]}"].mean() for person in team] for team in teams]
        )
        yield f"{question} {np.ptp(means, axis=1).max():.3f} and {np.ptp(means):.3f}"


def _dealt(rows):
    """Each post's rows of answers are dealt anew among its annotators."""
    rows = rows.with_columns(order=np.random.default_rng(0).random(len(rows)))
    return rows.with_columns(pl.col(TOXIC).sort_by("order").over("id"))


def shuffled_groups(args):
    """The annotators are drawn into three groups, which span the teams."""
    train, test = toxic_split(args)
    people = train["annotator"].unique().sort()
    groups = np.random.default_rng(0).permutation(np.resize(list("abc"), len(people)))
    train = _dealt(train).with_columns(group=pl.col("annotator").replace_strict(people, groups))
    bundle = bundle_of(args.work / "told-br/groups", train, args, by="group", label_column=TOXIC)
    scored = manyviews.Scorer(bundle).score(test["text"].unique(maintain_order=True))
    gaps = (f"{name} {np.ptp(scored.select(f'^{name}_p_.*$').mean().to_numpy()):.3f}" for name in TOXIC)
    yield f"shuffled, widest gap between two groups: {', '.join(gaps)}"


def shuffled(args):
    """Teams saw different posts, so shuffling removes the differences within a team only."""
    real, test = toxic_split(args)
    dealt = _dealt(real)
    teams = real.group_by("id").agg(pl.col("annotator").sort())["annotator"].unique().to_list()
    for name, train in (("joint", real), ("shuffled", dealt)):
        bundle = bundle_of(args.work / "told-br" / name, train, args, by="annotator", label_column=TOXIC)
        gaps = _widest_gaps(bundle, test["text"].unique(maintain_order=True), teams)
        yield f"{name}, widest gap within a team and between any two annotators: {', '.join(gaps)}"
    rates = dealt.group_by("annotator").agg(pl.col(TOXIC).mean())
    spreads = (f"{question} {np.ptp(rates[question].to_numpy()):.3f}" for question in TOXIC)
    yield f"shuffled, widest gap between two annotators' own rates: {', '.join(spreads)}"


def main():
    in_order = emotions, tfidf, emotion_speed, toxicity, toxic_speed, shuffled, shuffled_groups
    parts = {part.__name__: part for part in in_order}
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser, "artifacts/bench-questions")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--presets", nargs="+", default=["default", "instant", "best"])
    parser.add_argument(
        "--best-posts", type=int, help="train `best` on so many, since it takes hours on a CPU"
    )
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=["optimum-int8", "openvino-int8"])
    parser.add_argument("--posts", type=int, default=600, help="for the 12-layer jobs; faster jobs get more")
    parser.add_argument("--turns", type=int, default=3)
    args = parser.parse_args()
    for name in args.parts:
        for line in parts[name](args):
            print(line, flush=True)


if __name__ == "__main__":
    main()
