"""`manyviews train`: annotations in, a run out."""

from pathlib import Path
from typing import Any

from manyviews_train.config import given_settings, make_config, split_data
from manyviews_train.options import DEFAULT_RUN
from manyviews_train.pipeline import train_run
from manyviews_train.runs.run import Run


def train(
    data: Any = None,
    *,
    config: str | Path | None = None,
    out: str | Path = DEFAULT_RUN,
    overwrite: bool = False,
    **settings: Any,
) -> Run:
    """Train a calibrated model for each group of annotators, and save it as a run.

    Args:
        data: Annotations: a file, folder, glob, s3:// or hf:// location, a list of those, or a Polars or
            pandas frame.
        config: A TOML file of settings, which the other arguments override.
        out: The run's folder. The last five that it replaced are kept beside it, from NAME.previous on.
        overwrite: Replace a run that was trained on other data, or on another question.
        **settings: Any key of a config file, such as `by=["gender"]` or `preset="fast"`.

    Returns:
        The run, which `export` takes. Its held-out quality is `run.record.quality`.

    Raises:
        ManyviewsError: A setting is unknown or wrong, the data is unusable, or `out` may not be replaced.
    """
    location, table = split_data(data)
    return train_run(
        make_config(given_settings(config, {"data": location, **settings})), table, Path(out), overwrite
    )
