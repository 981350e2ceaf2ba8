"""Where a run's annotations came from, and what it was made with."""

from importlib import metadata
from pathlib import Path, PurePosixPath

import polars as pl

from manyviews_score.arrays import array_digest
from manyviews_score.folders import checksum, digest
from manyviews_score.format.manifest import Provenance
from manyviews_score.names import tidy
from manyviews_train.config import EXAMPLE_DATA, Config
from manyviews_train.fit.network import Network


def source_id_of(locations: list[str], table: pl.DataFrame | None) -> str:
    """A digest of a frame's rows, or else one of each location's full path."""
    if table is not None:
        return array_digest(table.hash_rows().to_numpy())
    full_paths = {each if "://" in each else str(Path(each).resolve()) for each in locations}
    return "+".join(sorted(map(digest, full_paths)))


def _source_name(locations: list[str]) -> str:
    names = (PurePosixPath(Path(each).as_posix()).name for each in locations)
    return ", ".join(dict.fromkeys(names))


def _is_example(location: str) -> bool:
    path = Path(location)
    has_its_size = path.is_file() and path.stat().st_size == EXAMPLE_DATA.stat().st_size
    return has_its_size and checksum(path) == checksum(EXAMPLE_DATA)


def provenance_of(network: Network, encoder_name: str, config: Config, source_id: str) -> Provenance:
    return Provenance(
        manyviews_version=metadata.version("manyviews"),
        model=config.model,
        encoder=encoder_name,
        layers=network.setting.layers,
        with_token_table=any(encoder.is_token_table for encoder in network.encoders[1:]),
        flops_per_token=sum(encoder.flops_per_token(setting.layers) for encoder, setting in network.stages),
        seed=config.seed,
        source=tidy(config.source or _source_name(config.locations)),
        licence=config.licence,
        example=all(map(_is_example, config.locations)),
        source_id=source_id,
    )
