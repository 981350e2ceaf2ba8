"""Annotators' traits: joined from a second table, cleaned, binned and crossed."""

import re
from collections.abc import Callable, Iterable, Mapping
from itertools import chain

import polars as pl

from manyviews_score.errors import ManyviewsError, listing, log
from manyviews_score.io.annotators import (
    EMAIL_ADDRESS,
    person_id,
    person_ids,
    share_with_several_values,
    without_zero_decimal,
)
from manyviews_score.io.columns import as_text, find_column, is_pattern, require_column
from manyviews_score.io.readers.base import Needs
from manyviews_score.io.tables import read_whole
from manyviews_score.names import name_key, tidy
from manyviews_train.config import DataConfig
from manyviews_train.data.annotators import match_ids, names_a_person
from manyviews_train.data.labels import spellings

# An e-mail or IP address, or a long code of letters and digits, as crowd platforms give their workers.
_IDENTIFIER = re.compile(EMAIL_ADDRESS + r"|\d+\.\d+\.\d+\.\d+|\b(?=[A-Z]*\d)A[A-Z\d]{11,}\b|[\da-f-]{24,}")


def identifies_people(
    columns: list[str], values: pl.Series, annotator_column: str | None, annotators: pl.Series
) -> bool:
    """Whether a trait's values identify individual annotators.

    They do if one of its columns is named after a person, if a value looks like an id, or if no two
    annotators share a value.
    """
    if any(names_a_person(name) or name_key(name) == name_key(annotator_column or "") for name in columns):
        return True
    if any(map(_IDENTIFIER.search, values.drop_nulls().unique())):
        return True
    pairs = pl.DataFrame({"value": values, "annotator": annotators}).drop_nulls().unique()
    return len(pairs) > 2 and bool(pairs["value"].is_unique().all())


def _key(value: str) -> str:
    return without_zero_decimal(name_key(value))


def unify(column: pl.Series, missing: list[str], key: Callable[[str], str] = _key) -> pl.Series:
    """Gives values with the same key one spelling, and turns the placeholders in `missing` into null."""
    texts = as_text(column)
    spelled, absent = spellings(texts, key), set(map(_key, missing))
    distinct = texts.drop_nulls().unique().sort().to_list()
    if dropped := [value for value in distinct if value.strip() and _key(value) in absent]:
        log.warning(
            "%s: treating %s as missing. If that is a real group, set `missing_traits` in a config without "
            "it",
            column.name,
            listing(dropped),
        )
    present = [value for value in distinct if _key(value) not in absent]
    values = {value: without_zero_decimal(spelled[key(value)]) for value in present}
    return texts.replace_strict(values, default=None, return_dtype=pl.String)


def _keys(column: pl.Series) -> pl.Series:
    texts = as_text(column)
    return texts.replace({value: _key(value) for value in texts.drop_nulls().unique()})


def _find_key(traits: pl.DataFrame, people: pl.Series, config: DataConfig) -> str:
    """The column of the traits table to join on.

    It is --traits-key, or else the column named like the annotator column, or else the only one that holds at
    least half of the annotators' ids.
    """
    if config.traits_key:
        return require_column(traits.columns, config.traits_key, "Check --traits-key.")
    if named := find_column(traits.columns, people.name):
        return named
    ids = _keys(people).drop_nulls().unique()

    def holds_most_ids(column: pl.Series) -> bool:
        return ids.is_in(_keys(column).implode()).sum() >= max(1, len(ids) / 2)

    fitting = [column.name for column in traits if not column.dtype.is_nested() and holds_most_ids(column)]
    if ids.str.contains(r"^\d{1,4}$").all():  # small integers would also match row numbers and ages
        fitting = [name for name in fitting if names_a_person(name) or name_key(name) in ("id", "key")]
    if len(fitting) != 1:
        raise ManyviewsError(
            f"Which column of {config.traits} holds the ids in {people.name!r}? Name it with --traits-key. "
            f"The columns are {listing(traits.columns)}."
        )
    log.info("Joining %s on its column %r", config.traits, fitting[0])
    return fitting[0]


def _as_listed(annotators: pl.Series, listed: pl.Series, config: DataConfig) -> pl.Series:
    """Each row's annotator as the traits table spells them, or null if it lacks them."""
    distinct = annotators.drop_nulls().unique()
    matches = match_ids(distinct, listed.drop_nulls())
    if absent := sorted(set(distinct) - set(matches)):
        log.warning(
            "%d annotator(s) are not in %s and have no traits: %s",
            len(absent),
            config.traits,
            listing(absent, 5),
        )
    return annotators.replace_strict(matches, default=None, return_dtype=pl.String)


def _looked_up(people: pl.Series, listed: pl.Series, trait: pl.Series, config: DataConfig) -> pl.Series:
    """The trait of each row's person. A person may be listed twice, if their rows agree in it."""
    values = unify(trait, config.missing_traits, person_id if names_a_person(trait.name) else _key)
    pairs = pl.DataFrame({"person": listed, "value": values})
    pairs = pairs.filter(pl.col("person").is_in(people.implode())).drop_nulls().unique()
    conflicting = pairs["person"].filter(pairs["person"].is_duplicated()).unique().sort()
    if len(conflicting):
        raise ManyviewsError(
            f"{config.traits} gives different traits for {listing(conflicting, 5)}, in {trait.name!r}."
        )
    return people.replace_strict(*pairs, default=None, return_dtype=pl.String)


def _reconciled(column: pl.Series, trait: pl.Series, annotators: pl.Series, config: DataConfig) -> pl.Series:
    """Merges a column of the annotations with the traits table's column of the same name.

    Where they agree, each fills the other's gaps. Where they conflict, the traits table wins only if the
    annotations' column evidently describes posts and not people.
    """
    given = unify(column, config.missing_traits)
    conflicts = _keys(given) != _keys(trait)
    if not conflicts.any():
        return trait.fill_null(given)
    is_grouped_by = find_column(possible_columns(config.by), column.name) is not None
    describes_posts = share_with_several_values(annotators, given) > 0.5
    if is_grouped_by and describes_posts:
        log.info("Taking %r from %s, since the annotations' one describes posts", column.name, config.traits)
        return trait
    raise ManyviewsError(
        f"{config.data_name} and {config.traits} both have a column {column.name!r}, and they differ for "
        f"{listing(annotators.filter(conflicts).unique().sort(), 5)}. Rename or remove the one that --by "
        "does not mean."
    )


def join_traits(
    table: pl.DataFrame, annotators: pl.Series, config: DataConfig, used: list[str]
) -> pl.DataFrame:
    """Adds the `used` columns of the traits table. `annotators` must be named after its column."""
    assert config.traits is not None
    traits = read_whole(
        config.traits, config.form.for_second_table(), Needs(config.traits_key or annotators.name, kept=used)
    )
    listed = person_ids(traits[_find_key(traits, annotators, config)])
    people = _as_listed(annotators, listed, config)
    for name in used:
        trait, column = find_column(traits.columns, name), find_column(table.columns, name)
        if trait is None or column == annotators.name:
            continue
        values = _looked_up(people, listed, traits[trait], config)
        if column is not None:
            values = _reconciled(table[column], values, annotators, config)
        table = table.with_columns(values.alias(column or trait))
    # Unused traits are added as null columns, so that the error for a misspelt --by can list them.
    return table.with_columns(
        pl.lit(None).alias(name) for name in traits.columns if not find_column([*table.columns, *used], name)
    )


def _binned(values: pl.Series, starts: Mapping[str, float]) -> pl.Series:
    """Each number's bin name. `starts` gives each bin's inclusive lower bound."""
    numbers = values.cast(pl.Float64, strict=False).fill_nan(None)
    words = values.filter(numbers.is_null()).drop_nulls().unique().sort()
    if len(words):
        log.warning("%s: %s are not numbers and fall in no bin", values.name, listing(words, 5))
    binned = pl.lit(None, pl.String)
    for name, start in sorted(starts.items(), key=lambda item: item[1]):
        binned = pl.when(pl.lit(numbers) >= start).then(pl.lit(name)).otherwise(binned)
    return pl.select(binned).to_series()


def trait_parts(columns: list[str], trait: str) -> list[str]:
    """The columns behind a trait: one, or several joined by + for their intersection."""
    return [trait] if find_column(columns, trait) else [part.strip() for part in trait.split("+")]


def possible_columns(traits: Iterable[str]) -> list[str]:
    """Every column name that these traits could refer to: "a+b" gives "a+b", "a" and "b"."""
    return list(dict.fromkeys(name for trait in traits for name in (trait, *trait_parts([], trait))))


def find_traits(columns: list[str], config: DataConfig, may_be_absent: bool) -> dict[str, list[str]]:
    """Maps each trait in --by to its columns. With `may_be_absent`, traits that lack one are left out."""
    parts = {trait: trait_parts(columns, trait) for trait in config.by}
    if may_be_absent:
        return {trait: names for trait, names in parts.items() if all(find_column(columns, n) for n in names)}
    used = set(map(name_key, chain(*parts.values())))
    if unused := set(map(name_key, config.bins)) - used:
        raise ManyviewsError(f"There are bins for {listing(sorted(unused))}, which --by does not name.")
    return parts


def trait_values(table: pl.DataFrame, trait: str, annotators: pl.Series, config: DataConfig) -> pl.Series:
    """Each row's value of a trait, unified and binned. An intersection's parts are joined by +."""
    if is_pattern(tidy(trait)):
        raise ManyviewsError(
            f"--by takes no name that starts with ^ and ends with $. Rename {tidy(trait)!r}."
        )
    bins = {name_key(column): starts for column, starts in config.bins.items()}
    parts = []
    for part in trait_parts(table.columns, trait):
        column = table[require_column(table.columns, part, "Check --by.")]
        holds_ids = names_a_person(column.name) or person_ids(column).equals(annotators)
        values = unify(column, config.missing_traits, person_id if holds_ids else _key)
        starts = bins.get(name_key(part))
        parts.append(_binned(values, starts) if starts else values)
    return pl.select(pl.concat_str(map(pl.lit, parts), separator="+").alias(tidy(trait))).to_series()
