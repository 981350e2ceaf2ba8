"""Commands that look at a bundle and at the machine."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from manyviews.cli import options as shared
from manyviews_score.errors import ManyviewsError
from manyviews_score.names import printable
from manyviews_score.options import DEFAULT_BUNDLE

BundleArgument = Annotated[Path, Argument(help="The bundle's folder.")]


def inspect(
    bundle: BundleArgument = DEFAULT_BUNDLE, questions: shared.Questions = None, json: shared.Json = False
) -> None:
    """Show a bundle's questions, perspectives, quality, precisions and sizes."""
    from manyviews.cli.summaries import describe_bundle
    from manyviews_score.format.bundle import Bundle

    if json and questions:
        raise ManyviewsError("--json prints the whole manifest, so it takes no --question.")
    opened = Bundle(bundle)
    print(
        opened.manifest.model_dump_json(indent=2) if json else printable(describe_bundle(opened, questions))
    )


def verify(bundle: BundleArgument = DEFAULT_BUNDLE, device: shared.Device = "auto") -> None:
    """Check every checksum, and replay the reference cases on this machine."""
    from manyviews_score.runtime.diagnosis import verify_bundle

    for line in verify_bundle(bundle, device):
        print(line)


def doctor(bundle: shared.BundleOption = DEFAULT_BUNDLE) -> None:
    """Say which device and precision would run, why, and how to fix what cannot."""
    from manyviews_score.runtime.diagnosis import diagnose

    for line in diagnose(bundle):
        print(line)
