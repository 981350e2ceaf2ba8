"""The judgements of named annotators as numbers, one per annotator and post."""

from typing import NamedTuple, Self

import numpy as np
import polars as pl

from manyviews_score.arrays import Array
from manyviews_score.io.annotators import MOST_WITH_SEVERAL_VALUES, share_with_several_values
from manyviews_train.data.annotations import Annotations
from manyviews_train.data.labels import Labels
from manyviews_train.people.design import Design

NO_GROUP = -1


class Scale(NamedTuple):
    """How labels become numbers. A column is the rating, or a class's indicator. Two classes need one."""

    values: Array  # (labels, columns)
    measures: list[str]  # what the mean of each column is called
    labels: list[str]

    @classmethod
    def of(cls, labels: Labels, ordinal: bool) -> Self:
        classes = labels.merged or [[name] for name in labels.names]
        names = [" or ".join(map(str, merged)) for merged in classes]
        if ordinal:
            return cls(np.array(labels.names, np.float64)[:, None], ["mean rating"], names)
        first = 1 if len(names) == 2 else 0
        return cls(np.eye(len(names))[:, first:], [f"share labelled {name}" for name in names[first:]], names)


class Trait(NamedTuple):
    names: list[str]  # of its groups
    group: Array  # (annotators,): an index into `names`, or NO_GROUP

    def group_name(self, annotator: int) -> str | None:
        group = self.group[annotator]
        return None if group == NO_GROUP else self.names[group]


class Judgements:
    """One judgement for each annotator and post, sorted by post. Repeats are merged into their mean.

    Attributes:
        names: The annotators' ids, sorted.
        post: (judgements,), a row of the annotations' posts.
        annotator: (judgements,), an index into `names`.
        values: (judgements, columns), on the scale.
        label: (judgements,), for the tests that need whole votes. Of repeats, it is the first.
        workload: (annotators,), each one's number of judgements.
    """

    def __init__(self, annotations: Annotations, scale: Scale) -> None:
        self.scale = scale
        rows = annotations.judgements
        self.names = rows["annotator"].drop_nulls().unique().sort().to_list()
        self._annotator_of_row = rows["annotator"].cast(pl.Enum(self.names)).to_physical().cast(pl.Int64)
        named = rows.with_columns(annotator=self._annotator_of_row).drop_nulls("annotator")
        post, annotator, label, weight = (
            named[name].to_numpy() for name in ("post", "annotator", "label", "weight")
        )
        keys = post.astype(np.int64) * len(self.names) + annotator
        distinct_keys, first_row, judgement_of_row = np.unique(keys, return_index=True, return_inverse=True)
        self.post, self.annotator = np.divmod(distinct_keys, len(self.names))
        weighted = scale.values[label] * weight[:, None]  # the weights of one judgement's repeats sum to 1
        self.values = np.stack([np.bincount(judgement_of_row, column) for column in weighted.T], axis=1)
        self.label = label[first_row]
        self.design = Design.of_judgements(self.post, self.annotator, len(self.names))
        self.workload = np.bincount(self.annotator)

    def trait(self, values: pl.Series) -> Trait | None:
        """Group annotators by their commonest of `values`, which has one for each row of the annotations.

        None if too many annotators have several values, since the column is then not about people.
        """
        rows = pl.DataFrame({"annotator": self._annotator_of_row, "value": values}).drop_nulls()
        people = rows.group_by("annotator").agg(pl.col("value").mode().min())
        mixed_share = share_with_several_values(self._annotator_of_row, values)
        if people.is_empty() or mixed_share > MOST_WITH_SEVERAL_VALUES:
            return None
        names, indices = np.unique(people["value"].to_numpy().astype(str), return_inverse=True)
        group = np.full(len(self.names), NO_GROUP)
        group[people["annotator"].to_numpy()] = indices
        return Trait(names.tolist(), group)
