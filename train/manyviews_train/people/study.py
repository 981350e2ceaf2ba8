"""Everything that is worked out from one set of annotations, each part when it is first asked for."""

from functools import cached_property

import numpy as np

from manyviews_score.errors import log
from manyviews_train.data.annotations import Annotations
from manyviews_train.people.agreement import krippendorff_alpha
from manyviews_train.people.differences.analysis import TraitAnalysis
from manyviews_train.people.differences.consistency import consistency_scores
from manyviews_train.people.differences.posts import PostTest, post_tests
from manyviews_train.people.differences.verdicts import judge
from manyviews_train.people.judgements import Judgements, Scale
from manyviews_train.people.leans import Leans
from manyviews_train.people.outliers import find_outliers, follows_their_group
from manyviews_train.people.results import GroupStudy, Outlier, TraitFindings

_MANY_JUDGEMENTS = 100_000


class Study:
    def __init__(
        self, annotations: Annotations, ordinal: bool, seed: int = 0, questions_tested: int = 1
    ) -> None:
        """The p-values are corrected for `questions_tested`, as they are for the traits."""
        self.annotations = annotations
        self.scale = Scale.of(annotations.labels, ordinal)
        self._seed, self._questions_tested = seed, questions_tested

    def _announce(self, step: str) -> None:
        """Log a step, if the data is large enough for it to take a while."""
        if len(self.annotations.judgements) >= _MANY_JUDGEMENTS:
            log.info("%s", step)

    @cached_property
    def judgements(self) -> Judgements:
        return Judgements(self.annotations, self.scale)

    @cached_property
    def leans(self) -> Leans:
        self._announce(f"Fitting the leans of {len(self.judgements.names):,} annotators")
        return Leans(self.judgements.design, self.judgements.values)

    @cached_property
    def analyses(self) -> dict[str, TraitAnalysis]:
        """By trait. Empty if the annotations name no annotators."""
        columns = self.annotations.traits.drop(self.annotations.personal).get_columns()
        if not (columns and self.annotations.judgements["annotator"].count()):
            return {}
        scores = consistency_scores(self.leans)
        analyses = {}
        for number, column in enumerate(columns, 1):
            if (trait := self.judgements.trait(column)) is None:
                log.warning(
                    "%s is not tested, since annotators do not each have one value of it", column.name
                )
                continue
            self._announce(f"Testing {column.name} ({number} of {len(columns)})")
            analyses[column.name] = TraitAnalysis(self.judgements, self.leans, scores, trait, self._seed)
        return analyses

    @cached_property
    def traits(self) -> dict[str, TraitFindings]:
        return judge(self.analyses, self.scale, self._questions_tested)

    @cached_property
    def outliers(self) -> list[Outlier]:
        self._announce("Looking for careless annotators")
        exempt = np.zeros(len(self.judgements.names), bool)
        for name, analysis in self.analyses.items():
            exempt |= analysis.may_share_a_group_view()
            if self.traits[name].differs_in_posts:
                exempt |= follows_their_group(self.judgements, analysis.trait)
        return find_outliers(self.judgements, self.leans, exempt)

    def posts(self, trait: str) -> list[PostTest]:
        group = self.analyses[trait].trait.group
        return post_tests(self.judgements, group, self.traits[trait].p_value, self._seed)

    def result(self) -> GroupStudy:
        return GroupStudy(
            posts=len(self.annotations.posts),
            annotators=len(self.judgements.names),
            judgements=len(self.annotations.judgements),
            agreement=krippendorff_alpha(self.annotations.label_counts(), self.scale.values),
            traits=self.traits,
            outliers=self.outliers,
        )
