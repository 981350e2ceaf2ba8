"""Checked, immutable records, and their JSON files."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_serializer, model_validator

from manyviews_score.errors import ManyviewsError

FORMAT_VERSION = 3


class Record(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


def omitted_if_empty(default: Any = None, description: str | None = None) -> Any:
    """A field that the JSON has only where it holds something."""
    return Field(default, description=description, exclude_if=lambda value: not value)


class PerQuestion(Record):
    """A record whose subclass has `questions`, a list of records.

    In JSON, a sole question's fields stand in place of that list, as formats 1 and 2 have them.
    """

    @classmethod
    def _question_fields(cls) -> set[str]:
        (question_type,) = get_args(cls.model_fields["questions"].annotation)
        return set(question_type.model_fields)

    @model_validator(mode="before")
    @classmethod
    def _nested(cls, fields: Any) -> Any:
        if not isinstance(fields, dict) or "questions" in fields:
            return fields
        names = cls._question_fields()
        question = {name: value for name, value in fields.items() if name in names}
        return {name: value for name, value in fields.items() if name not in names} | {
            "questions": [question]
        }

    @model_serializer(mode="wrap")
    def _flattened(self, serialise: Any) -> Any:
        fields = serialise(self)
        if len(fields.get("questions", ())) != 1:
            return fields
        flat: dict[str, Any] = {}
        for name, value in fields.items():
            flat |= value[0] if name == "questions" else {name: value}
        return flat

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: Any, handler: Any) -> Any:
        reference = handler(core_schema)
        schema = handler.resolve_ref_schema(reference)
        if "oneOf" not in schema:  # pydantic may visit a class twice
            question = handler.resolve_ref_schema(schema["properties"]["questions"]["items"])
            schema["properties"] |= question["properties"]
            schema["required"].remove("questions")
            schema["oneOf"] = [{"required": question["required"]}, {"required": ["questions"]}]
        return reference

    if not TYPE_CHECKING:  # hidden from mypy, so that our own code has to say which question it means

        def __getattr__(self, name):
            """As in JSON, so that users can write `run.record.quality`."""
            if name not in self._question_fields():
                return super().__getattr__(name)
            if len(self.questions) > 1:
                raise AttributeError(f"There are several questions. Each of `questions` has its own {name}.")
            return getattr(self.questions[0], name)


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
