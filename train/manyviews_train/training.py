"""`manyviews train`: annotations in, a run out."""

from collections.abc import Sequence
from pathlib import Path

from manyviews_score.format.labels import Label
from manyviews_score.options import FileFormat, Names, Rule, TableSource, checks_keywords, select_arguments
from manyviews_train.config import Config, given_settings, make_config, split_data
from manyviews_train.options import (
    DEFAULT_RUN,
    Bins,
    Calibration,
    Kernel,
    LearnFrom,
    LongPosts,
    ModelName,
    Preset,
    Scale,
    SettingsByQuestion,
    Span,
    TrainingDevice,
    Validation,
)
from manyviews_train.pipeline import train_run
from manyviews_train.runs.run import Run


@checks_keywords()
def train(
    data: TableSource | None = None,
    *,
    config: str | Path | None = None,
    out: str | Path = DEFAULT_RUN,
    overwrite: bool = False,
    # Reading the annotations
    by: Names | None = None,
    positive: Label | Sequence[Label] | None = None,
    text_column: str | None = None,
    context_column: str | None = None,
    id_column: str | None = None,
    label_column: Names | None = None,
    label_separator: str | None = None,
    questions: Names | None = None,
    per_question: SettingsByQuestion | None = None,
    annotator_column: str | None = None,
    label_columns: Names | None = None,
    count_columns: Names | None = None,
    judgements: str | None = None,
    no_context: bool | None = None,
    clean: bool | None = None,
    traits: str | Path | None = None,
    traits_key: str | None = None,
    bins: Bins | None = None,
    missing_traits: Sequence[str] | None = None,
    missing_labels: Sequence[str] | None = None,
    split_column: str | None = None,
    # Reading a table
    encoding: str | None = None,
    delimiter: str | None = None,
    skip_rows: int | None = None,
    quoting: bool | None = None,
    escape: str | None = None,
    multiline: bool | None = None,
    sheet: str | None = None,
    format: FileFormat | None = None,
    # The model
    preset: Preset | None = None,
    model: ModelName | None = None,
    encoder: str | Path | None = None,
    seed: int | None = None,
    device: TrainingDevice | None = None,
    cache: str | Path | None = None,
    learn_from: LearnFrom | None = None,
    scale: Scale | None = None,
    validation: Validation | None = None,
    layers: Sequence[int | float] | None = None,
    context_tokens: Sequence[int] | None = None,
    max_tokens: int | None = None,
    long_posts: LongPosts | None = None,
    pooling: Sequence[Sequence[Span]] | None = None,
    combine_layers: bool | None = None,
    prefer_cheap: bool | None = None,
    share_strength: bool | None = None,
    kernel: Kernel | None = None,
    # Fine-tuning
    epochs: int | None = None,
    patience: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    feed_forward_share: float | None = None,
    with_token_table: bool | None = None,
    # The decision
    calibration: Calibration | None = None,
    aggregation: Rule | None = None,
    target_precision: float | None = None,
    target_recall: float | None = None,
    usual_label: Label | None = None,
    # Distillation
    teacher: str | Path | None = None,
    teacher_encoder: str | Path | None = None,
    unlabelled: str | Path | None = None,
    unlabelled_posts: int | None = None,
    # The model card
    source: str | None = None,
    licence: str | None = None,
) -> Run:
    """Train a calibrated model for each group of annotators, and save it as a run.

    The arguments that are not listed below are the keys of a config file, which docs/training.md describes.
    One that is None is left to `config`, then to the preset, then to its default.

    Args:
        data: Annotations: a file, folder, glob, s3:// or hf:// location, a list of those, or a Polars or
            pandas frame.
        config: A TOML file of settings, which the other arguments override.
        out: The run's folder. The last five that it replaced are kept beside it, from NAME.previous on.
        overwrite: Replace a run that was trained on other data, or on another question.

    Returns:
        The run, which `export` takes. Its held-out quality is `run.record.quality`, or with several
        questions the `quality` of each of `run.record.questions`.

    Raises:
        ManyviewsError: A setting is unknown or wrong, the data is unusable, or `out` may not be replaced.
    """
    passed = select_arguments(locals(), Config.model_fields)
    location, table = split_data(data)
    settings = given_settings(config, passed | {"data": location})
    return train_run(make_config(settings), table, Path(out), overwrite)
