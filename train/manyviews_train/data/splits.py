"""Which posts are duplicates, and which labels each fit may see."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from manyviews_score.arrays import Array, starts_of
from manyviews_score.errors import ManyviewsError, log, naming_question
from manyviews_score.format.cleaning import CLEANING, clean
from manyviews_score.format.manifest import CleaningStep
from manyviews_train.data.dataset import Dataset
from manyviews_train.data.question import Question
from manyviews_train.data.votes import NO_LABEL

FOLDS = 5
_HANDLE, _HASHTAGS = r"\B@\w+[,:]?", r"\B(?:#[^\W\d]\w*)+"
_ENOUGH_MINORITY_POSTS = 8  # in a holdout, to calibrate a rare question on
_FEWEST_UNSEEN_POSTS = 50  # the aggregation rules are fitted on posts that no perspective trained on


def _without(texts: pl.Series, pattern: str, least_words_left: int) -> pl.Series:
    rest = texts.str.replace_all(pattern, " ")
    return rest.zip_with(rest.str.count_matches(r"\w+") >= least_words_left, texts)


def text_keys(texts: pl.Series, cleaning: Sequence[CleaningStep] = CLEANING) -> pl.Series:
    """Equal for texts that differ only in case, spacing, Unicode form, handles, hashtags or noise."""
    cleaned = clean(texts, cleaning)
    texts = cleaned.zip_with(cleaned != "", texts)  # or all texts that are only a link would be equal
    texts = texts.str.normalize("NFKC").str.to_lowercase()
    texts = _without(texts, _HANDLE, least_words_left=1)
    texts = _without(texts, _HASHTAGS, least_words_left=2)  # or they are the text's own words
    return texts.str.replace_all(r"\s+", " ").str.strip_chars().str.replace(r"([^. ]) ?\.$", "$1")


def has_duplicate_in(texts: pl.Series, others: pl.Series) -> Array:
    """(texts,): whether one of the others has the same key."""
    return text_keys(texts).is_in(text_keys(others).implode()).to_numpy()


def duplicate_groups(posts: pl.DataFrame, cleaning: Sequence[CleaningStep]) -> Array:
    """(posts,): a number that is shared by posts with the same text or the same id."""
    count = len(posts)
    keyed = posts.select("id", text=text_keys(posts["text"], cleaning)).with_row_index()
    first_with_text = pl.col("index").first().over("text")
    first_with_id = (
        pl.when(pl.col("id").is_null()).then("index").otherwise(pl.col("index").first().over("id"))
    )
    linked = np.concatenate([keyed.select(first).to_series() for first in (first_with_text, first_with_id)])
    links = coo_array((np.ones(2 * count), (np.tile(np.arange(count), 2), linked)), shape=(count, count))
    return connected_components(links, directed=False)[1]


def stratified_group_folds(groups: Array, labels: Array, seed: int) -> Array:
    """(posts,): a fold number. Each group, largest first, joins the fold with the fewest of its label."""
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    label_of_group = np.empty(len(sizes), np.int64)
    label_of_group[groups] = labels
    shuffled = np.random.default_rng(seed).permutation(len(sizes))
    largest_first = shuffled[np.argsort(-sizes[shuffled], kind="stable")]
    load = np.zeros((labels.max() + 2, FOLDS))  # posts per label and fold; the last row is NO_LABEL's
    fold_of_group = np.empty(len(sizes), np.int64)
    for group in largest_first:
        label = label_of_group[group]
        emptiest = np.lexsort((load.sum(axis=0), load[label]))[0]
        fold_of_group[group] = emptiest
        load[label, emptiest] += sizes[group]
    return fold_of_group[groups]


def _rarest_labels(questions: Sequence[Question]) -> Array:
    """(posts,): the rarest of its labels, in one numbering of all questions' labels, or NO_LABEL."""
    starts = starts_of(np.array([len(question.labels) for question in questions]))
    consensus = np.column_stack([question.consensus for question in questions])
    labels = np.where(consensus == NO_LABEL, NO_LABEL, consensus + starts)
    frequency = np.concatenate([*(question.posts_per_label for question in questions), [np.inf]])
    return labels[np.arange(len(labels)), frequency[labels].argmin(axis=1)]


def with_duplicates(mask: Array, groups: Array) -> Array:
    """A mask over posts, widened along its first axis to whole duplicate groups."""
    of_groups = np.zeros((groups.max() + 1, *mask.shape[1:]), bool)
    np.logical_or.at(of_groups, groups, mask)
    return of_groups[groups]


@dataclass(frozen=True, eq=False)
class Fold:
    """The labels that one fit learns from, and those that it is tested on.

    Both masks are shaped (posts, 1). In the paper's split they are (posts, perspectives).
    """

    train: Array
    test: Array

    @classmethod
    def holding_out(cls, test: Array) -> Self:
        test = test.reshape(len(test), -1)
        return cls(~test, test)

    @property
    def test_rows(self) -> Array:
        return np.flatnonzero(self.test.any(axis=1))

    @property
    def unseen(self) -> Array:
        """(posts,): whether no perspective trains on it."""
        return np.logical_not(self.train.any(axis=1))

    @property
    def hidden(self) -> Array:
        """(posts,): whether any of its labels is kept from training."""
        return np.logical_not(self.train.all(axis=1))

    def train_targets(self, targets: Array) -> Array:
        """Targets shaped (posts, outputs, labels), with zeros outside training."""
        return targets * self.train[..., None]

    def test_targets(self, targets: Array) -> Array:
        """The same shape, with zeros outside the test."""
        return targets * self.test[..., None]


@dataclass(frozen=True)
class Split:
    """Several folds for cross-validation, or one for a holdout. No duplicate group is on two sides."""

    groups: Array  # (posts,): duplicate groups
    strata: Array  # (posts,): the label that drawn folds are balanced on
    is_minority: Array  # (posts, questions): whether it has another label than the question's commonest
    fold_numbers: Array  # (posts,): five drawn folds, which searches use under every kind of validation
    folds: tuple[Fold, ...]
    served: Fold  # of the model that is saved: a holdout's only fold, or else one that trains on all
    seed: int
    is_given: bool = False  # by a split column or a teacher, and so not ours to resize

    @classmethod
    def cross_validation(cls, dataset: Dataset, seed: int) -> Self:
        groups, strata = duplicate_groups(dataset.posts, dataset.cleaning), _rarest_labels(dataset.questions)
        if (distinct := groups.max() + 1) < 2 * FOLDS:
            raise ManyviewsError(
                f"Training needs at least {2 * FOLDS} distinct posts, and there are {distinct}. "
                "Posts that share an id, or a text apart from its handles and hashtags, count as one; "
                "check --text-column and --id-column."
            )
        numbers = stratified_group_folds(groups, strata, seed)
        folds = tuple(Fold.holding_out(numbers == number) for number in range(FOLDS))
        is_minority = np.column_stack([question.is_minority for question in dataset.questions])
        served = Fold.holding_out(np.zeros(len(groups), bool))
        return cls(groups, strata, is_minority, numbers, folds, served, seed)

    @property
    def fits(self) -> tuple[Fold, ...]:
        """Every fold that needs a fit. The served one is last."""
        return self.folds if self.served in self.folds else (*self.folds, self.served)

    def _holdout(self, fold: Fold, is_given: bool = False) -> Self:
        return replace(self, folds=(fold,), served=fold, is_given=is_given)

    def holdout(self, most_posts: int | None = None) -> Self:
        """The first fold alone. A drawn one is cut to about so many posts, the first of `test_sample`.

        It is cut later where that would leave too few posts of a rare question.
        """
        if self.is_given:
            return self
        rows, test = self._in_random_order(self.folds[0].test_rows), np.zeros(len(self.groups), bool)
        lacks_posts = (self.is_minority[rows].cumsum(axis=0) < _ENOUGH_MINORITY_POSTS).any(axis=1)
        test[rows[: max(most_posts or len(rows), 1 + np.count_nonzero(lacks_posts))]] = True
        return self._holdout(Fold.holding_out(with_duplicates(test, self.groups)))

    def holdout_outside(self, seen: Array) -> Self:
        """A holdout of posts that a trained model has seen no duplicate of.

        It keeps what it can of the first fold, and other posts fill it up to that fold's size.
        """
        unseen, own = ~with_duplicates(seen, self.groups), self.folds[0].unseen
        candidates = [self._in_random_order(np.flatnonzero(unseen & side)) for side in (own, ~own)]
        groups = pl.Series(self.groups[np.concatenate(candidates)]).unique(maintain_order=True)
        test = np.isin(self.groups, groups.head(max(len(np.unique(self.groups[own])), FOLDS)))
        _check_sides(
            test, self.groups, "The teacher's training", 'Train the teacher with validation = "holdout".'
        )
        if self.is_given and not np.array_equal(test, self.served.hidden):
            log.warning("The split column is set aside: only posts that the teacher never saw are held out")
        return self._holdout(Fold.holding_out(test), is_given=True)

    def given(self, questions: Sequence[Question], per_perspective: bool) -> Self:
        """The holdout that the judgements' split column names. Several questions hold out whole posts."""
        fold = None
        if per_perspective and len(questions) == 1:
            fold = _given_per_perspective(questions[0], self.groups)
        return self._holdout(fold or _given_per_post(questions, self.groups), is_given=True)

    def nested(self, outer: Fold) -> Self:
        """Cross-validation inside a fold. The fold's hidden labels play no part in it."""
        allowed, seed = ~outer.hidden, self.seed + 1
        numbers = np.full(len(allowed), -1)
        numbers[allowed] = stratified_group_folds(self.groups[allowed], self.strata[allowed], seed)
        tests = [numbers == number for number in range(FOLDS)]
        folds = tuple(Fold((allowed & ~test)[:, None], test[:, None]) for test in tests)
        served = Fold(allowed[:, None], np.zeros((len(allowed), 1), bool))
        return replace(self, fold_numbers=numbers, folds=folds, served=served, seed=seed)

    def _random_order(self) -> Array:
        return np.random.default_rng(self.seed).permutation(len(self.groups))

    def _in_random_order(self, rows: Array) -> Array:
        order = self._random_order()
        return order[np.isin(order, rows)]

    def search_sample(self, most_posts: int, among: Array | bool = True) -> Array:
        """The rows on which settings are compared, in random order. `among` is a mask of the posts."""
        return self._in_random_order(np.flatnonzero((self.fold_numbers >= 0) & among))[:most_posts]

    def test_sample(self, most_posts: int | None = None, among: Array | None = None) -> Array:
        """The held-out rows on which models are calibrated and compared.

        It fills up from the first fold on, so a model with a holdout and a cross-validated one share posts.
        """
        rows = np.concatenate([self._in_random_order(fold.test_rows) for fold in self.folds])
        return np.sort((rows if among is None else rows[among[rows]])[:most_posts])

    def subfolds(self, rows: Array) -> Array:
        """(rows,): fold numbers among some held-out rows, with duplicates together."""
        return stratified_group_folds(self.groups[rows], self.strata[rows], self.seed + 2)

    def cross_fitting_parts(self) -> list[Array]:
        """Masks (posts,) that divide the held-out posts: the folds, or the subfolds of a holdout."""
        if len(self.folds) > 1:
            return [self.fold_numbers == number for number in range(FOLDS)]
        rows, numbers = self.served.test_rows, np.full(len(self.groups), -1)
        numbers[rows] = self.subfolds(rows)
        return [numbers == number for number in range(FOLDS)]


def _check_sides(test: Array, groups: Array, cause: str, advice: str) -> None:
    for side, rows in (("train on", ~test), ("validate on", test)):
        if (distinct := len(np.unique(groups[rows]))) < FOLDS:
            raise ManyviewsError(
                f"{cause} leaves {distinct} distinct post(s) to {side}, and {FOLDS} are needed. {advice}"
            )


def _given_per_post(questions: Sequence[Question], groups: Array) -> Fold:
    judgements = pl.concat(question.judgements for question in questions)
    post, is_validation = (judgements[name].to_numpy() for name in ("post", "validation"))
    named = np.zeros(len(groups), bool)
    named[post[is_validation]] = True
    if not is_validation[named[post]].all():
        log.warning("The split differs within posts. A post that is in any validation row is held out whole")
    test = with_duplicates(named, groups)
    if moved := np.count_nonzero(test & ~named):
        log.warning(
            "%d training post(s) share a text or id with a validation post, and are held out too", moved
        )
    advice = "Split by post, and keep posts that share a text or an id on one side."
    for question in questions:
        with naming_question(question.name, len(questions) > 1):
            _check_sides(test[question.is_judged], groups[question.is_judged], "The split", advice)
            if (question.consensus[test] == NO_LABEL).all():
                raise ManyviewsError(
                    "The votes on every validation post are tied. Hold out some with a majority label."
                )
    return Fold.holding_out(test)


def _given_per_perspective(question: Question, groups: Array) -> Fold | None:
    """None if too few posts are on the same side for every perspective."""
    post, is_validation = (question.judgements[name].to_numpy() for name in ("post", "validation"))
    named = np.zeros((question.post_count, question.perspective_count + 1), bool)  # the last is NO_GROUP's
    named[post[is_validation, None], question.memberships[is_validation]] = True
    test = with_duplicates(named[:, :-1], groups)
    is_labelled = question.perspective_targets().any(axis=2)
    seen = with_duplicates(np.any(is_labelled & ~test, axis=1), groups)
    unseen = test.any(axis=1) & ~seen
    wholly_in_training = len(np.unique(groups[~test.any(axis=1)]))
    if np.count_nonzero(unseen) < _FEWEST_UNSEEN_POSTS or wholly_in_training < FOLDS:
        return None
    return Fold.holding_out(test | unseen[:, None])


def has_given_split(dataset: Dataset) -> bool:
    return dataset.questions[0].judgements["validation"].null_count() == 0


def make_split(dataset: Dataset, seed: int, cross_validate: bool, per_perspective: bool = False) -> Split:
    """`per_perspective` lets a given split differ by perspective, for models that share no weights."""
    split = Split.cross_validation(dataset, seed)
    if has_given_split(dataset):
        return split.given(dataset.questions, per_perspective)
    return split if cross_validate else split.holdout()
