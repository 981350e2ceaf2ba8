from functools import cache

import polars as pl
import pytest
from runtimes import MODELS
from tiny import make_encoder

import manyviews
from manyviews_train.config import EXAMPLE_DATA
from manyviews_train.fit.trunks import blending

QUICK = {
    "by": ["generation"],
    "layers": [2],
    "context_tokens": [16],
    "pooling": [["reply", "context"]],
    "validation": "holdout",
    "device": "cpu",
}


@pytest.fixture(scope="session", autouse=True)
def table_that_is_kept():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blending, "_TABLE_SHARES", [0.3])
        yield


@pytest.fixture(scope="session")
def runs(tmp_path_factory):
    encoders = cache(lambda kind: make_encoder(tmp_path_factory.mktemp(kind), kind, layers=2))

    @cache
    def train(name):
        model, folder = MODELS[name], tmp_path_factory.mktemp("trained")
        # Markup in a perspective's name, which the page must show as text.
        table = pl.read_csv(EXAMPLE_DATA).with_columns(pl.col("generation").replace("older", "<i>older</i>"))
        if model.classes == 3:
            asks = pl.col("text").str.contains("?", literal=True)
            table = table.with_columns(label=pl.when(asks).then(pl.lit("question")).otherwise("label"))
        if model.classes == 4:
            long = pl.col("text").str.len_chars() > 45
            table = table.with_columns(label=1 + 2 * long + (pl.col("label") == "ironic"))
        table.write_parquet(folder / "annotations.parquet")
        settings = QUICK | model.settings | {"encoder": encoders(model.encoder), "out": folder / "run"}
        return manyviews.train(folder / "annotations.parquet", **settings)

    return train


@pytest.fixture(scope="session")
def bundles(runs):
    @cache
    def export(name):
        return manyviews.export(runs(name), out=runs(name).folder.with_name("bundle"))

    return export
