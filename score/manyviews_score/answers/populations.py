"""`--weights`: each group's share of a population."""

import math
from collections.abc import Mapping
from typing import Any

import polars as pl

from manyviews_score.answers.scored import small_table
from manyviews_score.errors import ManyviewsError, listing
from manyviews_score.io.columns import as_text, find_column
from manyviews_score.io.readers.base import Needs
from manyviews_score.names import name_key
from manyviews_score.options import TableFormat, TableSource

Weights = TableSource | Mapping[str, Mapping[Any, float]]  # a table, or trait -> value -> weight
Mixes = dict[str, dict[str, float]]  # by trait, each perspective's share of the population
WeightRow = tuple[str, str, Any]  # a trait, a group and its weight
_WEIGHT_NAMES = "weight", "share", "population", "proportion", "count"


def read_weights(given: Weights, form: TableFormat) -> list[WeightRow]:
    if isinstance(given, Mapping):
        return [
            (trait, str(value), weight)
            for trait, by_value in given.items()
            for value, weight in by_value.items()
        ]
    table = small_table(given, form, Needs("weight"))
    weight = next(filter(None, (find_column(table.columns, name) for name in _WEIGHT_NAMES)), None)
    if weight is None or table.width not in (2, 3):
        raise ManyviewsError(
            f"The weights have the columns {listing(table.columns)}. They need `trait`, `value` and "
            "`weight`, or a trait's own name and `weight`."
        )
    *trait_column, values = map(as_text, table.drop(weight))
    traits = trait_column[0] if trait_column else [values.name] * len(table)
    return list(zip(traits, values, table[weight], strict=True))


def _find_group(trait: str, value: str, perspectives: list[str]) -> tuple[str, str]:
    """The trait as the scores spell it, and the perspective."""
    found = find_column(perspectives, f"{trait}_{value}") or find_column(perspectives, value)
    ending = [name for name in perspectives if name_key(name).endswith(f" {name_key(value)}")]
    if found is None and len(ending) != 1:
        raise ManyviewsError(
            f"The weights name the group {value!r}. The perspectives are {listing(perspectives)}."
        )
    name = found or ending[0]
    if name_key(name) == name_key(value):  # the value was given as the whole name, trait_value
        return name.partition("_")[0], name
    return name[: -len(f"_{value}")], name


def population_mixes(rows: list[WeightRow], perspectives: list[str]) -> Mixes:
    weights: dict[str, dict[str, float]] = {}
    for given_trait, value, given_weight in rows:
        trait, name = _find_group(str(given_trait), str(value), perspectives)
        weight = pl.Series([str(given_weight).strip(" %")]).cast(pl.Float64, strict=False).item()
        if weight is None or not 0 <= weight < math.inf or name in weights.setdefault(trait, {}):
            raise ManyviewsError(f"The group {value!r} needs one weight, which is a number and not negative.")
        weights[trait][name] = weight
    for trait, by_group in weights.items():
        absent = [name for name in perspectives if name.startswith(f"{trait}_") and name not in by_group]
        if absent or not sum(by_group.values()):
            names = listing(absent or by_group)
            raise ManyviewsError(f"The weights leave out {names}. A group that the population lacks gets 0.")
    return {
        trait: {name: weight / sum(by_group.values()) for name, weight in by_group.items()}
        for trait, by_group in weights.items()
    }
