"""The run format's record and posts, readable without loading torch. A run is private."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import polars as pl
from pydantic import Field, model_validator

from manyviews_score.errors import ManyviewsError
from manyviews_score.folders import digest, verify_files
from manyviews_score.format.manifest import Decision, Description, Quality, QuestionDescription
from manyviews_score.format.records import Record, read_record
from manyviews_train.data.votes import one_hot
from manyviews_train.encoding.setting import Tap
from manyviews_train.people.results import TraitStudy
from manyviews_train.runs.questions import question_of

RUN_FILE, POSTS_FILE = "run.json", "posts.parquet"
# Where and how a model was made. The same model can come from another path, device or release.
_CIRCUMSTANCES: dict[str, Any] = {
    "id": True,
    "config": True,
    "provenance": {"source_id", "manyviews_version"},
}
_RENAMED_CHOICES = {"own": "deviation_scale"}


def content_digest(model: Description) -> str:
    """Equal for two runs, or two bundles, only if they give the same output and describe it alike."""
    return digest(model.model_dump(mode="json", exclude=_CIRCUMSTANCES))


class Teaching(Record):
    """The student's probabilities against its teacher's, on unlabelled posts that it did not learn from."""

    teacher: str
    posts: int
    checked_posts: int
    correlation: float | None
    mean_gap: float | None


class FittedQuestion(QuestionDescription):
    head: str
    choices: dict[str, Any]  # the head's hyperparameters
    decision: Decision
    question_from_export: bool = False  # an annotation tool's export named it
    table_quality: Quality | None = None  # what a token table reaches on the same held-out posts
    teaching: Teaching | None = None
    groups: dict[str, TraitStudy] = {}  # noqa: RUF012


class RunRecord(Description):
    kind: Literal["manyviews-run"] = "manyviews-run"
    id: str  # its `content_digest` when it was saved. Bundles refer to it, so a migration must not change it
    questions: Sequence[FittedQuestion] = Field(min_length=1)
    encoders: list[str]
    taps: list[Tap]
    config: dict[str, Any]
    pseudonyms: dict[str, str]

    @model_validator(mode="before")
    @classmethod
    def _migrated(cls, fields: Any) -> Any:
        """Formats 1 and 2 stored no id or question. Their bundles know a run by the digest of its files."""
        if not isinstance(fields, dict) or fields.get("format_version") not in (1, 2):
            return fields
        added = {"id": digest(fields["files"]), "question": question_of(dict(fields["config"]))}
        choices = {_RENAMED_CHOICES.get(key, key): value for key, value in fields["choices"].items()}
        return added | fields | {"choices": choices}


@dataclass(frozen=True, repr=False)
class RunFolder:
    folder: Path
    record: RunRecord

    @classmethod
    def open(cls, folder: str | Path) -> Self:
        folder = Path(folder)
        if not (folder / RUN_FILE).is_file():
            raise ManyviewsError(
                f"No run at {folder}: it has no {RUN_FILE}. Make one with `manyviews train`."
            )
        return cls(folder, read_record(RunRecord, folder / RUN_FILE))

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r}, id={self.id!r})"

    @property
    def id(self) -> str:
        return self.record.id

    def posts(self) -> pl.DataFrame:
        """Columns id, text, context, fitted, and each question's `targets`, per output and label."""
        verify_files(self.folder, self.record.files, [POSTS_FILE])
        posts = pl.read_parquet((self.folder / POSTS_FILE).read_bytes())
        if self.record.format_version == 1:  # it kept each perspective's label
            return posts.with_columns(
                targets=pl.Series(one_hot(posts["targets"].to_numpy(), len(self.record.questions[0].labels)))
            )
        return posts
