"""Which groups of annotators get a perspective, and under what name."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from dataclasses import replace
from itertools import permutations

import numpy as np
import polars as pl

from manyviews_score.arrays import Array
from manyviews_score.errors import ManyviewsError, listing, merged_notes, naming_question
from manyviews_score.folders import digest
from manyviews_score.format.manifest import MAX_PERSPECTIVES, Perspective
from manyviews_score.format.naming import column_prefix, question_columns
from manyviews_score.format.text_tables import describe_left_out
from manyviews_score.options import FEWEST_ANNOTATORS
from manyviews_train.config import Config
from manyviews_train.data.annotations import Annotations, AnnotationSet
from manyviews_train.data.answers.questions import TOO_RARE
from manyviews_train.data.dataset import Dataset
from manyviews_train.data.question import Question
from manyviews_train.data.votes import NO_GROUP

Group = tuple[str, str]  # a trait and one of its values
Aliases = dict[Group, str]

MIN_POSTS = 10
MIN_MINORITY_POSTS = 10  # two in each fold, for one of several questions
MIN_VOTES_PER_LABEL = 2
EVERYONE = "all", "annotators"
_ROWS_PER_CELL = 1.05  # "one row each" allows for a few repeated texts


class _NoGroupError(ManyviewsError):
    """Every group of a question is left out."""


def trait_columns(annotations: Annotations) -> pl.DataFrame:
    """Without traits, everyone is one group."""
    trait, value = EVERYONE
    everyone = pl.repeat(value, len(annotations.judgements), eager=True).to_frame(trait)
    return annotations.traits if annotations.traits.width else everyone


def memberships_of(traits: pl.DataFrame, place: Callable[[str, str], int]) -> Array:
    """(judgements, traits): the place of each trait's value, or NO_GROUP where it is missing."""
    columns = []
    for trait in traits:
        places = {value: place(trait.name, value) for value in trait.drop_nulls().unique()}
        columns.append(trait.replace_strict(places, default=NO_GROUP, return_dtype=pl.Int64).to_numpy())
    return np.stack(columns, axis=1)


def _pseudonyms(annotations: AnnotationSet) -> Aliases:
    """Numbered in an order that depends on the private data, so that it says nothing about the ids."""
    secret, first = digest(annotations.posts["text"].to_list()), annotations.questions[0]
    names: Aliases = {}
    for trait in sorted(first.personal & set(first.traits.columns)):
        people = pl.concat(each.traits[trait] for each in annotations.questions).drop_nulls().unique()
        values = sorted(people, key=lambda value: digest([secret, value]))
        names |= {(trait, value): f"person{number:03}" for number, value in enumerate(values, 1)}
    return names


def _are_group_labels(annotations: Annotations) -> bool:
    """Whether the rows are already one label per post and group, and so nobody's single judgements."""
    judgements, traits = annotations.judgements, trait_columns(annotations)
    if judgements["annotator"].count() or traits.width > 1:
        return False
    cells = pl.DataFrame({"post": judgements["post"], "group": traits.to_series()}).n_unique()
    # With one row per post, a trait describes whoever judged it.
    if annotations.traits.width and cells <= _ROWS_PER_CELL * len(annotations.posts):
        return False
    return len(judgements) <= _ROWS_PER_CELL * cells


def _annotators_per_perspective(question: Question) -> dict[int, int]:
    members = pl.DataFrame(question.memberships).with_columns(question.judgements["annotator"])
    pairs = members.unpivot(index="annotator", value_name="perspective").drop_nulls()
    return dict(pairs.group_by("perspective").agg(pl.col("annotator").n_unique()).iter_rows())


def _with_groups(
    question: Question, annotations: Annotations, groups: list[Group], aliases: Aliases
) -> Question:
    places = {group: place for place, group in enumerate(groups)}
    # The perspectives are added in place, since a second copy would lose the cached `cells`.
    question = replace(
        question,
        perspectives=[],
        memberships=memberships_of(trait_columns(annotations), lambda *group: places.get(group, NO_GROUP)),
        personal=np.array([trait in annotations.personal for trait, _ in groups]),
    )
    annotators = _annotators_per_perspective(question)
    for place, cells in enumerate(question.cells.by_perspective(len(groups))):
        (trait, value), counts = groups[place], question.cells.counts[cells]
        votes_per_label = counts.sum(axis=0, dtype=np.float64).round(3)
        perspective = Perspective(
            trait=trait,
            value=aliases.get((trait, value), value),
            annotators=annotators.get(place),
            posts=int(counts.any(axis=1).sum()),
            label_counts=np.ceil(votes_per_label).astype(int).tolist(),
        )
        question.perspectives.append(perspective)
    return question


def _why_left_out(perspective: Perspective, personal: bool, by_majority: bool, fewest: int) -> str | None:
    if personal and not by_majority:
        return None  # an annotator with few judgements is shrunk towards everyone
    is_group = not personal and (perspective.trait, perspective.value) != EVERYONE
    if is_group and (perspective.annotators or fewest) < fewest:
        return "fewer than three annotators, so it would describe individuals"
    if perspective.posts < MIN_POSTS:
        return f"fewer than {MIN_POSTS} labelled posts"
    if sum(count >= MIN_VOTES_PER_LABEL for count in perspective.label_counts) < 2:
        return "only one label in use"
    return None


def _select_groups(
    question: Question, groups: list[Group], has_traits: bool
) -> tuple[list[Group], list[str]]:
    """The groups that have enough to learn from, and warnings about the rest."""
    warnings, fewest = [], FEWEST_ANNOTATORS
    largest = max((each.annotators or 0 for each in question.perspectives), default=0)
    if has_traits and largest == 2:  # a pilot study of pairs would otherwise get no model at all
        fewest = 2
        warnings.append(
            "No group has three annotators. Those of two are kept: they describe individuals, as the card "
            "will say"
        )
    kept, left_out = [], defaultdict(list)
    for group, perspective, personal in zip(groups, question.perspectives, question.personal, strict=True):
        if reason := _why_left_out(perspective, personal, question.by_majority, fewest):
            left_out[reason].append("=".join(group))
        else:
            kept.append(group)
    reasons = [f"{', '.join(names)} ({reason})" for reason, names in left_out.items()]
    if not kept:
        raise _NoGroupError(
            f"No group has enough to learn from: {'; '.join(reasons)[:600] or 'all traits are missing'}."
        )
    return kept, warnings + [f"Left out: {reason}" for reason in reasons]


def _all_groups(annotations: Annotations, aliases: Aliases) -> list[Group]:
    traits = trait_columns(annotations)
    groups = [(trait.name, value) for trait in traits for value in trait.drop_nulls().unique().sort()]
    if len(groups) > MAX_PERSPECTIVES:
        raise ManyviewsError(
            f"--by gives {len(groups):,} perspectives, and the limit is {MAX_PERSPECTIVES:,}."
        )

    def by_trait_and_shown_name(group: Group) -> tuple[int, str]:
        trait, value = group
        return traits.columns.index(trait), aliases.get(group, value).casefold()

    return sorted(groups, key=by_trait_and_shown_name)


def _anonymity_warnings(annotations: Annotations, by_majority: bool) -> list[str]:
    if annotations.judgements["annotator"].count() or (by_majority and not annotations.traits.width):
        return []
    advice = "Name one with --annotator-column."
    if likely := annotations.likely_annotator:
        advice = f"If {likely!r} names them, pass --annotator-column {likely!r}."
    return [
        "No annotator column was found, so it could not be checked that each group has three annotators or "
        f"more, that its differences are not one person's, or that nobody judged a post twice. {advice}"
    ]


def _check_column_names(questions: list[Question]) -> None:
    columns = Counter(
        column_prefix(question.name, len(questions)) + name
        for question in questions
        for name in question_columns(
            question.labels, [each.name for each in question.perspectives], question.ordinal
        )
    )
    if repeated := [name for name, count in columns.items() if count > 1]:
        raise ManyviewsError(
            f"Two perspectives would share the column {listing(repeated)}. Rename a trait or a question."
        )
    for one, other in permutations([column_prefix(each.name, len(questions)) for each in questions], 2):
        if other.startswith((f"{one}p_", f"{one}probability_")):
            raise ManyviewsError(
                f"Columns that start with {other!r} would pass for {one[:-1]!r}. Rename one."
            )


def _ungrouped(annotations: Annotations, post_count: int, config: Config, is_nominal: bool) -> Question:
    if config.scale == "ordinal" and any(isinstance(name, str) for name in annotations.labels.names):
        raise ManyviewsError(
            f"--scale ordinal needs numbers, and the labels are {listing(annotations.labels.names)}."
        )
    infers_majority = "learn_from" not in config.model_fields_set and _are_group_labels(annotations)
    post = annotations.post_rows[annotations.judgements["post"].to_numpy()]
    return Question(
        name=annotations.spec.name,
        labels=annotations.labels.names,
        ordinal=config.scale != "nominal" and not is_nominal and annotations.labels.may_be_ratings,
        judgements=annotations.judgements.with_columns(post=pl.Series(post, dtype=pl.UInt32)),
        memberships=np.zeros((len(post), 0), np.int64),
        by_majority=infers_majority or config.learn_from == "majority",
        post_count=post_count,
        personal=np.zeros(0, bool),
        perspectives=[],
    )


def _why_unlearnable(question: Question) -> str | None:
    if question.is_minority.sum() < MIN_MINORITY_POSTS:
        return TOO_RARE
    posts_per_side = (
        question.judgements.drop_nulls("validation").group_by("validation").agg(pl.col("post").n_unique())
    )
    if len(posts_per_side) and (len(posts_per_side) < 2 or (posts_per_side["post"] < MIN_POSTS).any()):
        return f"fewer than {MIN_POSTS} posts on one side of the split"
    return None


def _grouped(
    ungrouped: Question, annotations: Annotations, aliases: Aliases, config: Config
) -> tuple[Question, list[str]]:
    """The question with its perspectives, and warnings."""
    groups = _all_groups(annotations, aliases)
    question = _with_groups(ungrouped, annotations, groups, aliases)
    kept, warnings = _select_groups(question, groups, has_traits=bool(annotations.traits.width))
    if kept != groups:
        question = _with_groups(ungrouped, annotations, kept, aliases)
    # With a single row per post and no groups, the two ways to learn have the same targets.
    infers_majority = question.by_majority and config.learn_from != "majority"
    if infers_majority and len(annotations.judgements) > len(annotations.posts):
        warnings.append(
            "The rows have no annotator and are about one per post, or per post and group, so they are "
            'learnt as majority labels. If they are single judgements, set learn_from = "judgements".'
        )
    return question, warnings + _anonymity_warnings(annotations, question.by_majority)


def make_dataset(
    annotations: Annotations | AnnotationSet, config: Config, nominal: Collection[str] = ()
) -> Dataset:
    """Under the scale `auto`, numeric labels are ordinal here, unless `nominal` names their question.

    `fit.scale` tests that afterwards.
    """
    if isinstance(annotations, Annotations):
        annotations = AnnotationSet(annotations.posts, [annotations], {})
    aliases, left_out = _pseudonyms(annotations), dict(annotations.left_out)
    is_one_of_several = len(annotations.questions) + len(left_out) > 1
    questions, warnings, last_error = [], {}, None
    for each in annotations.questions:
        name, settings = each.spec.name, config.for_question(each.spec.name)
        with naming_question(name, is_one_of_several):
            question = _ungrouped(each, len(annotations.posts), settings, name in nominal)
            if is_one_of_several and (reason := _why_unlearnable(question)):
                left_out[name] = reason
                continue
            try:
                question, warnings[name] = _grouped(question, each, aliases, settings)
                questions.append(question)
            except _NoGroupError as error:
                if not is_one_of_several:
                    raise
                left_out[name], last_error = "no group has enough to learn from", error
    sentences = describe_left_out(left_out)
    if not questions:
        raise ManyviewsError(
            " ".join(["No question can be learnt.", *sentences, str(last_error or "")]).strip()
        )
    _check_column_names(questions)
    listed = {each.spec.name for each in annotations.questions if each.spec.listed_in}
    in_use = {perspective.name for question in questions for perspective in question.perspectives}
    ids = {f"{trait}_{alias}": value for (trait, value), alias in aliases.items()}
    return Dataset(
        posts=annotations.posts,
        cleaning=annotations.questions[0].cleaning,
        questions=questions,
        pseudonyms={name: value for name, value in ids.items() if name in in_use},
        # A listed label may be an annotator's own words, so only the warnings name it.
        left_out={name: reason for name, reason in left_out.items() if name not in listed},
        warnings=(*sentences, *merged_notes(warnings)),
    )
