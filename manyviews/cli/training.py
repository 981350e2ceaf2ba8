"""Commands that need the train extra."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from manyviews.cli import options as shared
from manyviews.cli.scoring import score
from manyviews_score.options import DEFAULT_BUNDLE, DEFAULT_RUN, Target

TrainingDevice = Annotated[Literal["auto", "cpu", "cuda"] | None, Option(help="[default: auto]")]
Epochs = Annotated[int | None, Option(help="The most epochs of fine-tuning.")]


def train(
    data: shared.Data = None,
    by: shared.By = None,
    config: shared.ConfigFile = None,
    out: Annotated[Path, Option(help="The run's folder.")] = DEFAULT_RUN,
    seed: Annotated[int | None, Option(help="[default: 0]")] = None,
    preset: shared.PresetOption = None,
    encoder: shared.EncoderOption = None,
    model: shared.ModelOption = None,
    calibration: shared.CalibrationOption = None,
    aggregation: shared.Aggregation = None,
    target_precision: Annotated[
        float | None, Option(help="Set the threshold to reach this precision.")
    ] = None,
    target_recall: Annotated[float | None, Option(help="Set the threshold to reach this recall.")] = None,
    teacher: Annotated[str | None, Option(help="A slower run to distil.")] = None,
    unlabelled: Annotated[str | None, Option(help="Posts for the teacher to label.")] = None,
    epochs: Epochs = None,
    positive: shared.Positive = None,
    traits: shared.Traits = None,
    bins: shared.Bins = None,
    text_column: shared.TextColumn = None,
    context_column: shared.ContextColumn = None,
    id_column: shared.IdColumn = None,
    label_column: shared.LabelColumn = None,
    label_columns: shared.LabelColumns = None,
    annotator_column: shared.AnnotatorColumn = None,
    no_context: shared.NoContext = False,
    encoding: shared.Encoding = None,
    delimiter: shared.Delimiter = None,
    skip_rows: shared.SkipRows = None,
    no_quoting: shared.NoQuoting = False,
    device: TrainingDevice = None,
    cache: shared.Cache = None,
    overwrite: shared.Overwrite = False,
) -> None:
    """Train a calibrated model for each group of annotators."""
    settings = shared.as_settings(locals())
    from manyviews.cli.summaries import describe_model, describe_quality
    from manyviews_train import training

    record = training.train(**settings).record
    how = "Cross-validated" if record.config["validation"] == "folds" else "Held out"
    print(describe_model(record, record.decision.threshold))
    print(f"{how}, {record.default_rule}: {describe_quality(record.quality)}\nRun: {out}")


def export(
    run: Annotated[Path, Argument(help="The run's folder.")] = DEFAULT_RUN,
    out: Annotated[Path | None, Option(help="[default: artifacts/bundle, or artifacts/triton]")] = None,
    target: Annotated[Target, Option(help="A bundle, or a Triton model repository.")] = "bundle",
    overwrite: shared.Overwrite = False,
) -> None:
    """Write a run as a verified ONNX bundle."""
    from manyviews.cli.summaries import describe_precisions
    from manyviews_export import exporting

    out = out or DEFAULT_BUNDLE.with_name(target)
    print(describe_precisions(exporting.export(run, out=out, target=target, overwrite=overwrite)))
    print(f"{target.capitalize()}: {out}")


def evaluate(
    data: Annotated[str, Option(help="Labelled posts, with one row per post or per judgement.")],
    bundle: shared.BundleOption = DEFAULT_BUNDLE,
    json: shared.Json = False,
    report: Annotated[Path | None, Option(help="Also write a self-contained HTML page here.")] = None,
    run: Annotated[Path | None, Option(help="The bundle's run, if it is not beside it.")] = None,
    device: shared.Device = "auto",
    precision: shared.PrecisionOption = "auto",
    aggregation: shared.Aggregation = None,
    perspective: shared.Perspectives = None,
    threshold: shared.Threshold = None,
    config: shared.ConfigFile = None,
    traits: shared.Traits = None,
    bins: shared.Bins = None,
    text_column: shared.TextColumn = None,
    context_column: shared.ContextColumn = None,
    id_column: shared.IdColumn = None,
    label_column: shared.LabelColumn = None,
    label_columns: shared.LabelColumns = None,
    annotator_column: shared.AnnotatorColumn = None,
    no_context: shared.NoContext = False,
    encoding: shared.Encoding = None,
    delimiter: shared.Delimiter = None,
    skip_rows: shared.SkipRows = None,
    no_quoting: shared.NoQuoting = False,
) -> None:
    """Measure a bundle against labelled posts."""
    settings = shared.as_settings(locals() | {"json": None, "perspective": None, "perspectives": perspective})
    from manyviews.cli.results import describe_evaluation
    from manyviews_train import evaluation

    result = evaluation.evaluate(**settings)
    print(result.model_dump_json(indent=2) if json else describe_evaluation(result))


def compare(
    test: Annotated[str, Option(help="Labelled posts to measure on.")],
    data: shared.Data = None,
    by: shared.By = None,
    config: shared.ConfigFile = None,
    out: Annotated[Path, Option(help="Keeps embeddings, finished runs and results.json.")] = Path(
        "artifacts/compare"
    ),
    model: Annotated[
        list[str] | None, Option(help="Repeatable. [default: logistic, svm, forest, xgboost]")
    ] = None,
    calibration: Annotated[
        list[str] | None, Option(help="Repeatable. [default: none and the preset's]")
    ] = None,
    seeds: Annotated[str, Option(help="A range like 10-20, or a list like 1,2,3.")] = "10-20",
    reference: Annotated[
        str | None, Option(help="MODEL[/CALIBRATION[/RULE]] to test against. [default: the first]")
    ] = None,
    control_data: Annotated[
        str | None, Option(help="Annotations for the no-perspective control. [default: --data]")
    ] = None,
    controls: Annotated[bool, Option(help="Also run without perspectives, and with shuffled groups.")] = True,
    preset: shared.PresetOption = None,
    encoder: shared.EncoderOption = None,
    epochs: Epochs = None,
    positive: shared.Positive = None,
    traits: shared.Traits = None,
    bins: shared.Bins = None,
    text_column: shared.TextColumn = None,
    context_column: shared.ContextColumn = None,
    id_column: shared.IdColumn = None,
    label_column: shared.LabelColumn = None,
    label_columns: shared.LabelColumns = None,
    annotator_column: shared.AnnotatorColumn = None,
    no_context: shared.NoContext = False,
    device: TrainingDevice = None,
    cache: shared.Cache = None,
    json: shared.Json = False,
) -> None:
    """Run models x calibration x aggregation over seeds, with intervals and significance tests."""
    own = ("model", "calibration", "seeds", "controls", "json")
    settings = shared.as_settings(locals() | dict.fromkeys([*own, "own"]))
    from manyviews.cli.results import describe_comparison
    from manyviews_train import comparison

    chosen = comparison.parse_seeds(seeds)
    result = comparison.compare(
        models=model, calibrations=calibration, seeds=chosen, controls=controls, **settings
    )
    print(result.model_dump_json(indent=2) if json else describe_comparison(result))


def demo(
    out: Annotated[Path, Option(help="The demo's folder.")] = Path("artifacts/demo"),
    encoder: shared.EncoderOption = None,
) -> None:
    """Train, export and score the bundled synthetic example."""
    import polars as pl

    from manyviews_score.text_tables import text_table
    from manyviews_train.config import EXAMPLE_DATA

    scored = out / "posts.scored.parquet"
    train(data=str(EXAMPLE_DATA), by=["generation", "region"], out=out / "run", encoder=encoder)
    export(out / "run", out / "bundle")
    score(str(EXAMPLE_DATA.with_name("posts.csv")), out / "bundle", str(scored), overwrite=True)
    shown = (
        pl.read_parquet(scored)
        .filter(pl.col("text").str.len_chars() <= 48)
        .sort("disagreement", descending=True)
    )
    shown = shown.select(
        "text", "prediction", pl.col("probability", "^p_region.*$").cast(pl.Float64).round(2)
    ).head(4)
    print(f"\nShort posts that the groups disagree on most:\n{text_table(shown.columns, shown.rows())}")
