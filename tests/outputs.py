"""Looking at what a job wrote."""

from pathlib import Path


def results(folder="out"):
    return {
        str(p.relative_to(folder)): (p.read_bytes(), p.stat().st_mtime_ns)
        for p in Path(folder).rglob("*.parquet")
    }


def successes(folder="out"):
    """The folders that have a _SUCCESS."""
    return sorted(str(path.parent.relative_to(folder)) for path in Path(folder).rglob("_SUCCESS"))
