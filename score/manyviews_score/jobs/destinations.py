"""Where a job's results go, and what each is called."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from manyviews_score.errors import ManyviewsError, listing
from manyviews_score.io.places import Place
from manyviews_score.io.sources import Source, above_partitions, is_passed_over, split_name
from manyviews_score.io.writers import WRITERS


@dataclass(frozen=True)
class Destination:
    place: Place  # as the user named it
    top: Place  # the place without its key=value folders. It has one ledger, and result names start from it
    kind: str
    is_folder: bool
    keeps_partitions: bool = True

    @cached_property
    def partition(self) -> str:
        """The path from the top to the place, such as date=X."""
        return self.place.within(self.top) or ""

    def folder_for(self, folder: Place, lake: Place) -> str:
        """The output folder for an input folder, as a path from the top that is empty or ends in /.

        It is the destination's partition followed by the folder's path in its lake, without any key=value
        folder whose key the destination already has.
        """
        partition_parts = list(filter(None, self.partition.split("/")))
        keys = {part.partition("=")[0] for part in partition_parts}
        parts = filter(None, str(folder.within(lake)).split("/"))
        others = [part for part in parts if "=" not in part or part.partition("=")[0] not in keys]
        return "".join(f"{part}/" for part in (*partition_parts, *others))

    def name_for(self, file: Place, lake: Place) -> str:
        if not self.is_folder:
            return ""
        return f"{self.folder_for(file.parent, lake)}{split_name(file.name)[0]}.{self.kind}"


def output_kind(name: str) -> str | None:
    _, kind, compression = split_name(name)
    if compression or (kind and kind not in WRITERS):
        raise ManyviewsError(f"Cannot write {name}: end its name in .{', .'.join(WRITERS)}.")
    return kind


def _default_output(sources: Sequence[Source], is_folder: bool) -> Place:
    """Named after the first input and placed beside it: `jan` and two more inputs give jan+2.scored."""
    root = sources[0].root
    more = f"+{len(sources) - 1}" if len(sources) > 1 else ""
    ending = ".scored" if is_folder else ".scored.parquet"
    folder = Place.of(".") if root.scheme else root.parent
    return folder / (split_name(root.name)[0] + more + ending)


def plan_destination(sources: Sequence[Source], output: str | Path | None) -> Destination:
    is_folder = len(sources) > 1 or not sources[0].is_single_file
    roots = [source.root.resolved() for source in sources]
    place = (_default_output(sources, is_folder) if output is None else Place.of(output)).resolved()
    if place.scheme == "hf":
        raise ManyviewsError("--output is a local path or on s3://.")
    kind = output_kind(place.name)
    if not kind and not is_folder:
        raise ManyviewsError(f"Cannot write {place}: end its name in .{', .'.join(WRITERS)}.")
    if any(root.within(place) is not None for root in roots):
        raise ManyviewsError(f"The output {place} would replace the input. Choose another --output.")
    is_wrong_kind = place.stat() is not None if is_folder else place.is_folder()
    if is_wrong_kind:
        raise ManyviewsError(
            f"{place} exists and is not a {'folder' if is_folder else 'file'}. Choose another --output."
        )
    top = above_partitions(place) if is_folder and output else place
    if any(root.within(top) is not None for root in roots):
        top = place  # the folder above the partitions holds input, so it cannot be the output's top
    if kind is None and (outer := split_name(top.name)[1]) in WRITERS:
        kind = outer  # a partition has its output's format
    keeps_partitions = output is not None or len(sources) > 1
    return Destination(place, top, kind or "parquet", is_folder, keeps_partitions)


def check_names(names: Sequence[str]) -> None:
    """Refuses result names that readers would skip as hidden, or that several inputs would share."""
    if hidden := [name for name in names if is_passed_over(name)]:
        raise ManyviewsError(
            f"Readers of the output would pass over {listing(hidden, 3)}, for the way that a name in it "
            "starts. Rename that input, or score it separately."
        )
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ManyviewsError(
            f"Several inputs would be written to {listing(repeated)}. Score them separately."
        )
