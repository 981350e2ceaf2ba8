"""The command line. Commands import their work when they run, so that --help is quick."""

import logging
import os
import sys
import threading
import time
from contextlib import suppress
from typing import Annotated

import typer

import manyviews
from manyviews.cli import answers, bundles, scoring, training
from manyviews.cli.parsing import StrictCommand
from manyviews_score.errors import ManyviewsError, log, needs_extra
from manyviews_score.names import printable

_USER_ERROR, _MACHINE_ERROR = 2, 1
_GRACE_SECONDS = 0.5
_PATH_MISTAKES = PermissionError, FileNotFoundError, FileExistsError, NotADirectoryError, IsADirectoryError


def _new_app() -> typer.Typer:
    return typer.Typer(
        add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False, no_args_is_help=True
    )


app, score_app = _new_app(), _new_app()
score_app.command(cls=StrictCommand)(scoring.score)
for command in (training.train, training.export, scoring.score, training.evaluate, training.compare):
    app.command(cls=StrictCommand)(command)
for question in (training.groups, answers.prevalence, answers.sample):
    app.command(cls=StrictCommand)(question)
for helper in (bundles.inspect, bundles.verify, bundles.doctor, training.demo):
    app.command(cls=StrictCommand)(helper)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"manyviews {manyviews.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Train one calibrated classifier per group of annotators, export them to ONNX, and score posts."""


class _ToStandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, since the training progress bar redirects it.
        print(printable(record.getMessage()), file=sys.stderr)


def run(program: typer.Typer, arguments: list[str] | None = None) -> None:
    log.handlers, log.propagate = [_ToStandardError()], False
    log.setLevel(logging.INFO)
    try:
        with needs_extra("train"):
            program(arguments)
    except (ManyviewsError, OSError) as error:
        print(printable(f"error: {error}"), file=sys.stderr)
        mistaken = isinstance(error, (ManyviewsError, *_PATH_MISTAKES))
        sys.exit(_USER_ERROR if mistaken else _MACHINE_ERROR)


def _run_process(program: typer.Typer) -> None:
    """Run the program, and after a failure or Ctrl-C exit without waiting for threads that still read.

    That loses nothing, since finished work is already on disk.
    """
    try:
        run(program)
    except SystemExit as ending:
        deadline = time.monotonic() + _GRACE_SECONDS
        others = []
        if ending.code:
            main_thread = threading.main_thread()
            others = [each for each in threading.enumerate() if each is not main_thread and not each.daemon]
        for thread in others:
            thread.join(max(0, deadline - time.monotonic()))
        if isinstance(ending.code, int) and any(thread.is_alive() for thread in others):
            with suppress(OSError):
                sys.stderr.flush()
                sys.stdout.flush()
            os._exit(ending.code)
        raise


def main() -> None:
    _run_process(app)


def score_main() -> None:
    _run_process(score_app)
