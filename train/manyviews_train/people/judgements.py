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
    values: Array  # (labels, columns): each label's rating, or an indicator per class. Two classes need one
    measures: list[str]  # what the mean of each column is called
    labels: list[str]

    @classmethod
    def of(cls, labels: Labels, ordinal: bool) -> Self:
        names = [" or ".join(map(str, own)) for own in labels.merged or [[name] for name in labels.names]]
        if ordinal:
            return cls(np.array(labels.names, np.float64)[:, None], ["mean rating"], names)
        first = 1 if len(names) == 2 else 0
        return cls(np.eye(len(names))[:, first:], [f"share labelled {name}" for name in names[first:]], names)


class Trait(NamedTuple):
    names: list[str]  # of its groups
    group: Array  # each annotator's place among those, or NO_GROUP


class Judgements:
    """The arrays have a row per judgement, in the order of the posts."""

    def __init__(self, annotations: Annotations, scale: Scale) -> None:
        rows, self.scale = annotations.judgements, scale
        self.names = rows["annotator"].drop_nulls().unique().sort().to_list()
        self._annotator_of_row = rows["annotator"].cast(pl.Enum(self.names)).to_physical().cast(pl.Int64)
        named = rows.with_columns(annotator=self._annotator_of_row).drop_nulls("annotator")
        post, annotator, label, weight = (
            named[name].to_numpy() for name in ("post", "annotator", "label", "weight")
        )
        # An annotator's repeated judgements of a post make one, which is their mean.
        pairs, first, pair = np.unique(
            post.astype(np.int64) * len(self.names) + annotator, return_index=True, return_inverse=True
        )
        weighted = scale.values[label] * weight[:, None]
        self.values = np.stack([np.bincount(pair, column) for column in weighted.T], axis=1)
        self.label = label[first]  # where only whole votes will do, the first counts
        self.post, self.annotator = np.divmod(pairs, len(self.names))  # `post` is a row of annotations.posts
        self.design = Design.of_judgements(self.post, self.annotator, len(self.names))
        self.workload = np.bincount(self.annotator)

    def trait(self, values: pl.Series) -> Trait | None:
        """From a value for each row of the annotations. None unless it is a trait of people."""
        pairs = pl.DataFrame({"annotator": self._annotator_of_row, "value": values}).drop_nulls()
        people = pairs.group_by("annotator").agg(pl.col("value").mode().min())
        mixed = share_with_several_values(self._annotator_of_row, values)
        if people.is_empty() or mixed > MOST_WITH_SEVERAL_VALUES:
            return None
        names, places = np.unique(people["value"].to_numpy().astype(str), return_inverse=True)
        group = np.full(len(self.names), NO_GROUP)
        group[people["annotator"].to_numpy()] = places
        return Trait(names.tolist(), group)
