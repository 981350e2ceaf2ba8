"""Options that several commands share."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from manyviews_score.errors import ManyviewsError
from manyviews_score.options import FileFormat, PrecisionChoice, Rule
from manyviews_train.options import LongPosts, Preset, Scale, TrainingDevice

Command = Callable[..., None]
Group = dict[str, Any]  # each option's annotation, under the name that the library knows it by


def option(kind: Any, help: str, *names: str, **checks: Any) -> Any:
    """An option that is None unless it is given, so that a config file or the library decides."""
    return Annotated[kind | None, Option(*names, help=help, **checks)]


BundleOption = Annotated[Path, Option(help="The bundle's folder.")]
_DEVICES = "auto, cpu, cuda (every GPU), or a list like cuda:0,cuda:1."
Device = Annotated[str, Option(help=_DEVICES)]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an existing, different result.")]
EncoderOption = Annotated[str | None, Option(help="A hub name or folder. [default: the preset's]")]
Questions = Annotated[
    list[str] | None, Option("--question", help="Of several questions, take only this one. Repeatable.")
]
PLOT = option(Path, "Also draw it, as .png, .svg or .pdf.")

SCORER: Group = {
    "device": option(str, f"{_DEVICES} [default: auto]"),
    "precision": option(PrecisionChoice, "[default: auto, the fastest graph that passes its checks here]"),
    "aggregation": option(Rule, "How the perspectives' labels become one. [default: sum-confidence]"),
    "questions": Questions,
    "perspectives": option(
        list[str], "Use only this perspective, value or trait. Repeatable.", "--perspective"
    ),
    "threshold": option(float, "The cut on `probability`, in place of the bundle's."),
}
POSTS: Group = {
    "text_column": option(str, "The column of posts, or a dotted path into one. [default: text]"),
    "context_column": option(str, "The column of the messages that they answer. [default: context]"),
    "no_context": option(bool, "Read the posts without their context.", "--no-context"),
}
TABLE: Group = {
    "encoding": option(str, "Of a text table. [default: utf-8]"),
    "delimiter": option(str, "Of a CSV file. [default: found from the header]"),
    "skip_rows": option(int, "Lines to pass over above the header.", min=0),
    "format": option(FileFormat, "Of a file whose name does not tell, or of a pipe. [default: by the name]"),
    "sheet": option(str, "Of a workbook. [default: the one with the posts' column]"),
    "escape": option(str, "The character before a quote inside a CSV cell, such as Spark's backslash."),
    "multiline": option(bool, "Trust quoted cells whose lines look like rows.", "--multiline"),
    "no_quoting": option(bool, "Quotes in a CSV or TSV file are ordinary text.", "--no-quoting"),
}
ANNOTATIONS: Group = {
    "config": option(Path, "A TOML file of settings. Options override it."),
    "traits": option(str, "A table of traits with one row per annotator."),
    "traits_key": option(str, "Its column of annotator ids. [default: the one that holds them]"),
    "bins": option(list[str], "Named bins by their start, like age=young:0,old:40. Repeatable."),
    "id_column": option(str, "The column of post ids. [default: id]"),
    "label_column": option(
        list[str], "The column of labels. Repeatable, for several questions. [default: label]"
    ),
    "label_separator": option(
        str, "What holds several labels apart in a cell. Each is a yes-or-no question."
    ),
    "questions": Questions,
    "label_columns": option(list[str], "A label column per annotator: a name or pattern. Repeatable."),
    "count_columns": option(list[str], "A column of vote counts per class: a name or pattern. Repeatable."),
    "judgements": option(str, "A column that lists each post's judgements."),
    "annotator_column": option(
        str, "The column of annotator ids. [default: annotator, worker_id or the like]"
    ),
    **POSTS,
    **TABLE,
}
LABELS: Group = {
    "data": option(list[str], "Annotations: a file, folder, glob, s3:// or hf://. Repeatable."),
    "by": option(list[str], "A trait column, or a+b for an intersection. Repeatable."),
    "positive": option(str, "The positive class where it is not plain, or a list like 3,4,5 to merge."),
    "scale": option(Scale, "Whether numeric labels are ordered ratings. [default: auto, what predicts best]"),
}
FITTING: Group = {
    **LABELS,
    "preset": option(Preset, "[default: default]"),
    "encoder": EncoderOption,
    "long_posts": option(LongPosts, "max suits harm or irony, and mean sentiment or topic. [default: auto]"),
    "epochs": option(int, "The most epochs of fine-tuning."),
    "device": option(TrainingDevice, "[default: auto]"),
    "cache": option(str, "A folder that keeps embeddings between runs."),
}


def _parse_bins(texts: list[str]) -> dict[str, dict[str, float]]:
    bins = {}
    try:
        for column, parts in (text.split("=", 1) for text in texts):
            pairs = (part.rsplit(":", 1) for part in parts.split(","))
            bins[column] = {name.strip(): float(start) for name, start in pairs}
    except ValueError as error:
        raise ManyviewsError("--bins takes COLUMN=NAME:START,NAME:START, like age=young:0,old:40.") from error
    return bins


def takes(*groups: Group) -> Callable[[Command], Command]:
    """Add options to a command. It receives those that were given as keywords, in the library's terms."""
    added = {name: annotation for group in groups for name, annotation in group.items()}

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_settings(*arguments: Any, **given: Any) -> None:
            settings = {
                name: value for name, value in given.items() if value is not None or name not in added
            }
            if settings.pop("no_quoting", False):
                settings["quoting"] = False
            if "bins" in settings:
                settings["bins"] = _parse_bins(settings["bins"])
            command(*arguments, **settings)

        declared = [each for each in signature(command).parameters.values() if each.kind != each.VAR_KEYWORD]
        extra = [
            Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=added[name]) for name in added
        ]
        with_settings.__signature__ = Signature(declared + extra)  # type: ignore[attr-defined]
        with_settings.__annotations__ = {each.name: each.annotation for each in declared + extra}
        return with_settings

    return decorate
