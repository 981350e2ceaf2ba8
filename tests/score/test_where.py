"""`--where` on numbers that are stored as text."""

from pathlib import Path

import polars as pl
import pytest

from manyviews import ManyviewsError
from manyviews_score.io.where import matching_rows, parse

TYPED = pl.DataFrame(
    {
        "likes": [10.0, 9.0, 100.0, None, -3.0, 9.5],
        "shares": [9, 10, 100, 1, 20, 2],
        "verified": [True, False, True, None, False, True],
        "zip": ["01234", "1234", "01234", "9", "10", "1234.0"],
    }
)
STORED = TYPED.with_columns(
    likes=pl.Series(["10", " 9", "1e2", "NA", "-3", "9.50"]),
    shares=pl.col("shares").cast(pl.String),
    verified=pl.Series(["True", "FALSE", "true", "", "0", "1"]),
)


def matches(where, rows):
    return matching_rows(parse(where), rows).fill_null(False).to_list()


@pytest.mark.parametrize(
    "where",
    [
        *(f"likes {sign} {value}" for sign in (">", ">=", "<", "<=", "=", "<>") for value in (9, 9.5)),
        "9.5 < likes",
        "likes > -1",
        "likes IN (9, 10)",
        "likes NOT IN (9.5, 10)",
        "likes BETWEEN 9.5 AND 20.5",
        "likes NOT BETWEEN 9 AND 20",
        "likes * 2 > 19.5",
        "likes / 2 > 4.5",
        "likes + shares > 19.5",
        "likes + shares = shares + likes",
        "likes - shares > 0",
        "ABS(likes) < 9.5",
        "COALESCE(likes, 0) < 9.5",
        "likes > shares",
        "shares >= likes AND likes > 0",
        "CASE WHEN likes > shares THEN true ELSE false END",
        "likes > CASE WHEN zip = '01234' THEN 50.5 ELSE 0.5 END",
        "NOT (likes > 9.5 OR zip = '1234')",
        "verified = true",
        "zip = '01234'",
        "zip IN ('1234', '9')",
        "zip > '5'",
        "zip LIKE '0%' AND likes > 9.5",
        "TRY_CAST(shares AS FLOAT) > 9.5",
    ],
)
def test_text_gives_what_typed_columns_give_in_any_window(where):
    expected = TYPED.select(pl.sql_expr(where).fill_null(False)).to_series().to_list()
    assert matches(where, TYPED) == matches(where, STORED) == expected
    assert matches(where, STORED.cast(pl.Categorical)) == expected
    assert [matches(where, row)[0] for row in STORED.iter_slices(1)] == expected


def test_a_column_may_be_text_in_one_comparison_and_a_number_in_the_next():
    assert matches("NOT (zip LIKE '0%' OR zip < 9.5)", STORED) == [False, True, False, False, True, True]


def test_two_columns_are_ordered_as_text_where_they_are_not_numbers():
    rows = pl.DataFrame(
        {
            "later": ["2024-02-01", "10", "1000000000000000000", "1000000000000000002"],
            "earlier": ["2024-01-31", "9", "999999999999000000", "1000000000000000001"],
        }
    )
    assert all(matches("later > earlier", rows))
    assert not any(matches("later <= earlier", rows))


@pytest.mark.parametrize(
    ("cell", "where", "advice", "mended"),
    [
        ("1.2k", "n > 9.5", r"'1.2k'.*TRY_CAST\(n AS FLOAT\)", "TRY_CAST(n AS FLOAT) > 9.5"),
        (
            "9007199254740993",
            "n IN (10, 9007199254740992)",
            "BIGINT",
            "CAST(n AS BIGINT) IN (10, 9007199254740992)",
        ),
        ("9", "TRIM(n) > 9.5", "CAST", "CAST(TRIM(n) AS FLOAT) > 9.5"),
    ],
)
def test_what_cannot_be_a_number_is_refused_with_a_mend_that_works(cell, where, advice, mended):
    rows = pl.DataFrame({"n": ["10", cell]})
    with pytest.raises(ManyviewsError, match=advice):
        matches(where, rows)
    assert matches(mended, rows) == [True, False]


def test_a_csv_file_is_filtered_by_number_and_keeps_its_cells(score):
    lines = [f"post {number},{number:03}" for number in range(120)]
    Path("liked.csv").write_text("\n".join(["text,likes", *lines, "no likes,"]))
    result = score(
        "--where",
        "likes > 9.5 AND probability >= 0",
        "--no-context",
        "--output",
        "out.csv",
        source="liked.csv",
    )
    assert result.status == 0
    assert pl.read_csv("out.csv", infer_schema=False)["likes"].to_list() == [
        f"{n:03}" for n in range(10, 120)
    ]
