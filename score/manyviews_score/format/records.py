"""Checked, immutable records, and their JSON files."""

import json
from pathlib import Path

from pydantic import BaseModel, ConfigDict, ValidationError

from manyviews_score.errors import ManyviewsError

FORMAT_VERSION = 3


class Record(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


def describe_invalid(error: ValidationError) -> str:
    problems = error.errors()[:3]
    return "; ".join(f"{'.'.join(map(str, p['loc']))}: {p['msg']}".removeprefix(": ") for p in problems)


def read_record[R: Record](kind: type[R], path: Path) -> R:
    try:
        fields = json.loads(path.read_bytes())
        version = fields.get("format_version") if isinstance(fields, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise ManyviewsError(
                f"{path} has format version {version}, and this manyviews reads up to {FORMAT_VERSION}. "
                "Upgrade manyviews."
            )
        return kind.model_validate(fields)
    except ValidationError as error:
        raise ManyviewsError(f"{path} is damaged: {describe_invalid(error)}") from error
    except (OSError, ValueError, KeyError, TypeError) as error:  # the last two from a migration
        raise ManyviewsError(f"{path} is damaged or unreadable: {error}") from error


def write_record(record: Record, path: Path) -> None:
    path.write_text(record.model_dump_json(indent=1) + "\n", encoding="utf-8")
