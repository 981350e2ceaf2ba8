"""Commands that need the train extra."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from manyviews.cli import options as shared
from manyviews.cli.scoring import score
from manyviews_export.options import Target
from manyviews_score.names import printable
from manyviews_score.options import DEFAULT_BUNDLE
from manyviews_train.options import DEFAULT_COMPARISON, DEFAULT_RUN, Calibration, ModelName

_FAILS_THE_GATE = 3
_ONE_MODEL: shared.Group = {
    "seed": shared.option(int, "[default: 0]"),
    "model": shared.option(ModelName, "[default: logistic, or tuned where that wins on a large corpus]"),
    "calibration": shared.option(Calibration, "[default: platt]"),
    "aggregation": shared.SCORER["aggregation"],
    "target_precision": shared.option(float, "Set the threshold to reach this precision."),
    "target_recall": shared.option(float, "Set the threshold to reach this recall."),
    "usual_label": shared.option(str, "Of three or more labels, the one that flags nothing."),
    "teacher": shared.option(str, "A slower run to learn from. [default: a strong one is trained]"),
    "unlabelled": shared.option(str, "Posts of your own, of which a teacher labels a sample."),
}
_GROUPS: shared.Group = {
    "tables": shared.option(Path, "A folder for CSV tables of the groups, contrasts, posts and annotators."),
    "plot": shared.PLOT,
    "seed": _ONE_MODEL["seed"],
}
_MANY_MODELS: shared.Group = {
    "models": shared.option(list[str], "Repeatable. [default: logistic, svm, forest, xgboost]", "--model"),
    "calibrations": shared.option(list[str], "Repeatable. [default: none and the preset's]", "--calibration"),
    "reference": shared.option(str, "MODEL[/CALIBRATION[/RULE]] to test against. [default: the first]"),
    "control_data": shared.option(str, "Annotations for the no-perspective control. [default: --data]"),
}


@shared.takes(shared.FITTING, _ONE_MODEL, shared.ANNOTATIONS)
def train(
    out: Annotated[Path, Option(help="The run's folder.")] = DEFAULT_RUN,
    overwrite: shared.Overwrite = False,
    **settings: Any,
) -> None:
    """Train a calibrated model for each group of annotators."""
    from manyviews.cli.results import describe_run
    from manyviews_train import training

    print(f"{describe_run(training.train(out=out, overwrite=overwrite, **settings).record)}\nRun: {out}")


def export(
    run: Annotated[Path, Argument(help="The run's folder.")] = DEFAULT_RUN,
    out: Annotated[Path | None, Option(help="[default: artifacts/bundle, or artifacts/triton]")] = None,
    target: Annotated[Target, Option(help="A bundle, or a Triton model repository.")] = "bundle",
    questions: shared.Questions = None,
    overwrite: shared.Overwrite = False,
) -> None:
    """Write a run as a verified ONNX bundle."""
    from manyviews.cli.summaries import describe_precisions
    from manyviews_export import exporting

    out = out or DEFAULT_BUNDLE.with_name(target)
    print(
        describe_precisions(
            exporting.export(run, out=out, target=target, questions=questions, overwrite=overwrite)
        )
    )
    print(f"{target.capitalize()}: {out}")


@shared.takes(shared.SCORER, shared.ANNOTATIONS)
def evaluate(
    data: Annotated[list[str], Option(help="Labelled posts, a row per post or per judgement. Repeatable.")],
    bundle: shared.BundleOption = DEFAULT_BUNDLE,
    by: Annotated[list[str] | None, Option(help="Slice the figures by this column. Repeatable.")] = None,
    against: Annotated[
        Path | None, Option(help="The bundle in service. Exits with 3 if this one is worse.")
    ] = None,
    min_gain: Annotated[
        float | None, Option(help="Exit with 3 unless macro-F1 surely gains this much.")
    ] = None,
    json: shared.Json = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Let the report replace another page.")] = False,
    report: Annotated[Path | None, Option(help="Also write a self-contained HTML page here.")] = None,
    run: Annotated[Path | None, Option(help="The bundle's run, if it is not beside it.")] = None,
    **settings: Any,
) -> None:
    """Measure a bundle against labelled posts."""
    from manyviews.cli.results import describe_evaluation
    from manyviews_train.assess import evaluation

    result = evaluation.evaluate(
        data,
        bundle=bundle,
        by=by or (),
        against=against,
        min_gain=min_gain,
        report=report,
        overwrite=overwrite,
        run=run,
        **settings,
    )
    print(result.model_dump_json(indent=2) if json else printable(describe_evaluation(result)))
    if result.against and not result.against.passes:
        raise Exit(_FAILS_THE_GATE)


@shared.takes(shared.LABELS, _GROUPS, shared.ANNOTATIONS)
def groups(json: shared.Json = False, **settings: Any) -> None:
    """Test whether groups of annotators differ, from their labels alone."""
    from manyviews.cli.results import describe_groups
    from manyviews_train.people import command

    result = command.groups(**settings)
    print(result.model_dump_json(indent=2) if json else describe_groups(result))


@shared.takes(_MANY_MODELS, shared.FITTING, shared.ANNOTATIONS)
def compare(
    test: Annotated[str, Option(help="Labelled posts to measure on.")],
    out: Annotated[Path, Option(help="Keeps embeddings, fits and results.json.")] = DEFAULT_COMPARISON,
    seeds: Annotated[str, Option(help="A range like 10-20, or a list like 1,2,3.")] = "10-20",
    controls: Annotated[bool, Option(help="Also run without perspectives, and with shuffled groups.")] = True,
    json: shared.Json = False,
    **settings: Any,
) -> None:
    """Run models x calibration x aggregation over seeds, with intervals and significance tests."""
    from manyviews.cli.results import describe_comparison
    from manyviews_train.assess import comparison

    chosen = comparison.parse_seeds(seeds)
    result = comparison.compare(test, out=out, seeds=chosen, controls=controls, **settings)
    print(result.model_dump_json(indent=2) if json else describe_comparison(result))


def demo(
    out: Annotated[Path, Option(help="The demo's folder.")] = Path("artifacts/demo"),
    encoder: shared.EncoderOption = None,
    overwrite: shared.Overwrite = False,
) -> None:
    """Train, export and score the bundled synthetic example."""
    import polars as pl

    from manyviews_score.format.text_tables import text_table
    from manyviews_train.config import EXAMPLE_DATA

    scored = out / "posts.scored.parquet"
    questions, traits = ["label", "complaint"], ["generation", "region"]
    train(out / "run", overwrite, data=str(EXAMPLE_DATA), label_column=questions, by=traits, encoder=encoder)
    export(out / "run", out / "bundle", overwrite=overwrite)
    score([str(EXAMPLE_DATA.with_name("posts.csv"))], out / "bundle", str(scored), overwrite=True)
    short = pl.read_parquet(scored).filter(pl.col("text").str.len_chars() <= 48)
    columns = {
        "label_prediction": "irony",
        "label_p_region_north": "north",
        "label_p_region_south": "south",
        "complaint_prediction": "complaint",
        "complaint_p_generation_older": "older",
        "complaint_p_generation_younger": "younger",
    }
    shown = short.sort("label_disagreement", descending=True).select("text", *columns).head(4).rename(columns)
    shown = shown.with_columns(pl.col(pl.Float32).cast(pl.Float64).round(2))
    print(
        f"\nShort posts whose irony the groups disagree on most:\n{text_table(shown.columns, shown.rows())}"
    )
