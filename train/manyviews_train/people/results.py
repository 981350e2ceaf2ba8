"""What `groups` returns. docs/groups.md explains each field."""

from typing import Literal

from manyviews_score.format.records import Record

OutlierKind = Literal["random", "constant", "inverted", "lean"]


def describe_p_value(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"


class GroupRate(Record):
    annotators: int
    judgements: int
    rate: float
    low: float | None
    high: float | None
    unadjusted: float

    @property
    def adjusted(self) -> float | None:
        """None for a group that could not be compared with others, whose `rate` is the unadjusted one."""
        return None if self.low is None else self.rate


class TraitStudy(Record):
    """The part of a trait's findings that a run stores."""

    p_value: float  # corrected for the number of traits
    rate_p_value: float
    pattern_p_value: float
    differs: bool
    too_few: bool  # no group could be tested
    measure: str  # what `rate` is
    verdict: str
    groups: dict[str, GroupRate]

    def set_of(self, group: str) -> int | None:
        """The number, from 1, of the group's set of comparable groups. None here: a run stores no sets."""
        return None


class TraitFindings(TraitStudy):
    differs_in_rate: bool
    differs_in_posts: bool
    less_consistent: list[str]
    sets: list[list[str]]  # the groups that can be compared with each other

    def set_of(self, group: str) -> int | None:
        return next((number for number, names in enumerate(self.sets, 1) if group in names), None)

    def stored(self) -> TraitStudy:
        return TraitStudy(**{name: getattr(self, name) for name in TraitStudy.model_fields})


class Outlier(Record):
    annotator: str
    judgements: int
    kind: OutlierKind
    reason: str


class GroupStudy(Record):
    posts: int
    annotators: int
    judgements: int
    agreement: float | None  # Krippendorff's alpha
    traits: dict[str, TraitFindings]
    outliers: list[Outlier]

    def __repr__(self) -> str:
        return f"GroupStudy(differing={[name for name, trait in self.traits.items() if trait.differs]})"

    __str__ = __repr__


class GroupStudies(Record):
    """What `groups` returns for annotations that have several questions."""

    questions: dict[str, GroupStudy]
    left_out_questions: dict[str, str]
