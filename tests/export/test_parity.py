"""Every encoder type, head type and rule, from training through export to scores."""

import json
import shutil
from functools import partial

import numpy as np
import onnx
import polars as pl
import pytest
import torch
import transformers
from surveys import SETTINGS
from tiny import KINDS
from tokenizers.processors import TemplateProcessing

import manyviews
from manyviews_export.graphs.variants import write_variant
from manyviews_export.precisions.fused import Fused
from manyviews_score.format.aggregation import RULES
from manyviews_score.format.manifest import LIMITS
from manyviews_score.runtime.engine import Engine, open_session
from manyviews_train.encoding.encoders import Encoder
from manyviews_train.fit import search
from manyviews_train.fit.trunks import blending

MODELS = {
    "logistic": {},
    "by-majority": {"learn_from": "majority"},
    "by-annotator": {"by": ["annotator", "region"]},
    "forest-apart": {"model": "forest", "validation": "holdout", "share_strength": False},
    "linear-svm": {"model": "svm", "kernel": "linear"},
    "rbf-svm": {"model": "svm", "kernel": "rbf"},
    "forest": {"model": "forest", "validation": "holdout"},
    "xgboost": {"model": "xgboost", "validation": "holdout"},
    "tuned": {"model": "tuned", "learning_rate": 1e-3},
    "tuned-with-table": {"model": "tuned", "epochs": 1, "with_token_table": True},
    "table": {"model": "table"},
    "roberta": {"model": "roberta", "epochs": 1, "learning_rate": 1e-3},
    "roberta-shared": {"model": "roberta-shared", "epochs": 1, "learning_rate": 1e-3},
}


@pytest.fixture(autouse=True)
def table_that_is_kept(monkeypatch):
    monkeypatch.setattr(blending, "_TABLE_SHARES", [0.3])


def three_classes(annotations):
    question = pl.col("text").str.contains("?", literal=True)
    return annotations.with_columns(label=pl.when(question).then(pl.lit("question")).otherwise("label"))


def assert_scores_match(run, posts, device="cpu", precisions=("fp32", "int8")):
    posts = posts.with_columns(context=pl.when(pl.int_range(pl.len()) % 5 > 0).then("context"))
    bundle, model = manyviews.export(run, out=run.folder.with_name("bundle")), run.models()[0]
    trained = model.read(posts, "cpu")
    expected = trained.probabilities[..., 1] if len(run.record.labels) == 2 else trained.probabilities
    for precision in precisions:
        scored = manyviews.Scorer(bundle.folder, device=device, precision=precision).score(posts)
        errors = np.abs(scored.select("^p_.*$").to_numpy() - expected.reshape(len(posts), -1))
        assert errors.max() <= LIMITS[precision].worst_error
        labels = np.array(run.record.labels)[trained.labels(run.record.default_rule)]
        read = scored["status"].to_numpy() != "unfamiliar"
        assert read.mean() >= 0.97
        assert (scored["prediction"].to_numpy() == labels)[read].mean() >= LIMITS[precision].equal_labels
    assert np.ptp(expected) > 0.05
    return bundle


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_encoder_types_with_a_pair_of_layers(trainer, encoders, posts, kind, monkeypatch):
    setting_grid = search.setting_grid
    monkeypatch.setattr(search, "setting_grid", lambda *given: setting_grid(*given)[-1:])
    spans = ["first", "all", "reply", "context"]
    run = trainer(encoder=encoders(kind), layers=[2, 4], combine_layers=True, pooling=[spans])
    on_cpu = ("fp32",) if kind == "modernbert" else ("fp32", "int8")
    bundle = assert_scores_match(run, posts, precisions=on_cpu)
    assert run.record.taps == [(layer, span) for layer in (2, 4) for span in spans]
    for variant in bundle.manifest.precisions.values():
        (features,) = onnx.load(bundle.folder / variant.encoders[0], load_external_data=False).graph.output
        assert features.type.tensor_type.shape.dim[1].dim_value == 2 * len(spans) * 32
    assert ("fp16" in bundle.manifest.precisions) == (kind != "modernbert")


@pytest.mark.slow
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("model", MODELS)
def test_head_types(trainer, annotations, posts, model, classes):
    run = trainer(
        annotations if classes == 2 else three_classes(annotations), **{"by": ["generation"]} | MODELS[model]
    )
    bundle = assert_scores_match(run, posts)
    assert len(bundle.manifest.precisions["fp32"].encoders) == (
        2 if model in ("roberta", "tuned-with-table") else 1
    )
    assert ("RBF SVM stores embeddings" in (bundle.folder / "README.md").read_text()) == (model == "rbf-svm")


@pytest.mark.gpu
@pytest.mark.parametrize("model", MODELS)
def test_head_types_on_cuda(trainer, posts, model):
    run = trainer(**{"by": ["generation"]} | MODELS[model])
    assert assert_scores_match(run, posts, "cuda", ("fp32", "fp16")).manifest.precisions["fp16"].errors


@pytest.mark.gpu
@pytest.mark.parametrize("model", ["logistic", "xgboost", "tuned-with-table", "table"])
def test_several_questions_and_long_posts_score_on_cuda_as_on_the_cpu(trainer, answers, model):
    run = trainer(answers, **SETTINGS | MODELS[model])
    bundle = manyviews.export(run, out=run.folder.with_name("bundle"))
    texts = answers["text"].unique(maintain_order=True).to_list()
    texts += [". ".join(texts[:count]) for count in (30, 100)]

    def probabilities(device, precision):
        scorer = manyviews.Scorer(bundle, device=device, precision=precision)
        return scorer.score(texts).select("^.*_p_.*$").to_numpy()

    expected = probabilities("cpu", "fp32")
    assert np.nanstd(expected) > 0.05
    for precision in ("fp32", "fp16"):
        np.testing.assert_allclose(
            probabilities("cuda", precision), expected, atol=LIMITS[precision].worst_error
        )


@pytest.mark.slow
@pytest.mark.parametrize("calibration", ["none", "balanced"])
def test_other_calibrations_without_perspectives(trainer, posts, calibration):
    run = trainer(by=[], calibration=calibration)
    assert [p.name for p in assert_scores_match(run, posts).manifest.perspectives] == ["all_annotators"]


@pytest.mark.slow
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("rule", RULES)
def test_the_composed_graph_gives_the_scorers_label(trainer, annotations, posts, rule, classes):
    run = trainer(
        annotations if classes == 2 else three_classes(annotations), aggregation=rule, long_posts="truncate"
    )
    bundle = manyviews.export(run, out=run.folder.with_name("bundle"))
    scorer = manyviews.Scorer(bundle.folder, device="cpu", precision="fp32")
    sequences = scorer.tokenizer.encode(posts["text"], posts["context"]).passages
    (labels,) = Engine(bundle.graph("fp32"), ["cpu"], 1).run(sequences, ["label"])
    scored = scorer.score(posts).with_columns(graph=pl.Series(run.record.labels)[labels.astype(int)])
    assert (scored["prediction"] == scored["graph"]).sum() == (scored["status"] != "unfamiliar").sum() > 350
    assert len(set(labels)) > 1


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_separate_graphs_on_a_padded_batch_equal_the_composed_one(scorer, posts, precision):
    bundle, few = scorer.bundle, posts.head(20)
    variant, sequences = (
        bundle.manifest.precisions[precision],
        scorer.tokenizer.encode(few["text"], few["context"]).passages,
    )
    values = dict(zip(["input_ids", "attention_mask"], sequences.padded(np.arange(20), 100, 1), strict=True))
    for name in (*variant.encoders, variant.heads, variant.calibrators):
        session = open_session(bundle.folder / name, "cpu")
        values = {session.get_outputs()[0].name: session.run(None, values)[0]}
    composed = Engine(bundle.graph(precision), ["cpu"], 1).probabilities(sequences)[0]
    assert np.abs(values["probabilities"] - composed).max() <= LIMITS[precision].batch_error


def edited_copy(folder, into, name, change):
    path = shutil.copytree(folder, into) / name
    path.write_text(json.dumps(change(json.loads(path.read_text()))))
    return into


def test_modernberts_position_settings(trainer, encoders, posts, tmp_path):
    def stretched(config):
        yarn = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 16}
        ropes = {kind: rope | yarn for kind, rope in config["rope_parameters"].items()}
        return config | {"position_embedding_type": "sans_pos", "rope_parameters": ropes}

    folder = edited_copy(encoders("modernbert"), tmp_path / "encoder", "config.json", stretched)
    assert Encoder(folder).load(2).rotary_emb.full_attention_attention_scaling > 1.1
    assert_scores_match(trainer(encoder=folder), posts, precisions=["fp32"])


@pytest.mark.slow
@pytest.mark.parametrize("context_type", [0, 1])
def test_the_context_gets_the_token_type_that_its_tokenizer_gives(
    trainer, encoders, posts, tmp_path, context_type
):
    folder = shutil.copytree(encoders("bert"), tmp_path / "encoder")
    own = transformers.AutoTokenizer.from_pretrained(folder).backend_tokenizer
    pair = f"[CLS] $A [SEP] $B:{context_type} [SEP]:{context_type}"
    own.post_processor = TemplateProcessing("[CLS] $A [SEP]", pair, [("[CLS]", 0), ("[SEP]", 2)])
    own.save(str(folder / "tokenizer.json"))
    run = trainer(encoder=folder, pooling=[["all"]], clean=False)
    encoded = own.encode("Oh, great.", "Rain")
    given = {"input_ids": torch.tensor([encoded.ids]), "token_type_ids": torch.tensor([encoded.type_ids])}
    expected = Encoder(folder).load(2)(**given).last_hidden_state.mean(1).detach()
    found = run.models()[0].network.features(pl.DataFrame({"text": "Oh, great.", "context": "Rain"}))
    assert np.allclose(found, expected, atol=1e-5)
    assert_scores_match(run, posts)


@pytest.mark.parametrize("model", ["logistic", "rbf-svm", "forest", "xgboost"])
def test_the_fp16_graph_gives_a_padded_row_nan(trainer, posts, tmp_path, model):
    """In its float32 twin, which a CPU can run."""
    trained = trainer(by=[], **MODELS[model]).models()[0]
    graph = write_variant(tmp_path / "fp16", [trained], [partial(Fused, dtype=np.float32)], None).graph
    session, start, pad = open_session(tmp_path / graph, "cpu"), 0, 1
    (short,) = trained.network.setting.tokenizer.encode(pl.Series(["Oh, great"])).passages.to_lists()
    whole = [*short[:-1], *short[1:3], short[-1]]
    padded = [
        [*before, *short, *after]
        for p in (pad, start)
        for before, after in (([], [p, p]), ([p], [p]), ([p, p], []))
    ]
    (found,) = session.run(["probabilities"], {"input_ids": np.array([whole, *padded])})
    assert np.isnan(found[1:]).all()
    assert np.allclose(found[:1], session.run(["probabilities"], {"input_ids": np.array([whole])})[0])


@pytest.mark.slow
@pytest.mark.parametrize("learn_from", ["judgements", "majority"])
def test_ratings(trainer, annotations, posts, learn_from):
    stars = (pl.col("text").str.len_chars() // 25).clip(0, 3) * 2 + 2 * (pl.col("label") == "ironic")
    run = trainer(annotations.with_columns(label=stars), scale="ordinal", learn_from=learn_from)
    scored = manyviews.Scorer(assert_scores_match(run, posts), device="cpu").score(posts).drop_nulls()
    reached = scored.select("^probability_.*$").to_numpy().cumsum(axis=1) >= 0.5
    assert scored["prediction"].to_list() == [run.record.labels[index] for index in reached.argmax(axis=1)]
    assert scored["prediction"].n_unique() > 1
