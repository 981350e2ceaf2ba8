"""`sample` and `prevalence` on made-up scores of several questions."""

import numpy as np
import polars as pl
import pytest

import manyviews
from manyviews import ManyviewsError

POSTS = 600
CLASSES = {"rude": ["0", "1"], "topic": ["jobs", "pets", "travel"], "stars": ["1", "2", "3"]}


def scores(classes=CLASSES):
    random = np.random.default_rng(0)
    columns = {"id": np.arange(POSTS).astype(str), "text": [f"Post {number}" for number in range(POSTS)]}
    for name, labels in classes.items():
        shares = random.dirichlet(np.ones(len(labels)), POSTS)
        ends = {1: ""} if len(labels) == 2 else dict(enumerate(f"_{label}" for label in labels))
        columns[f"{name}_prediction"] = np.array(labels)[shares.argmax(axis=1)]
        for stem in ("probability", "p_group_a", "p_group_b"):
            columns |= {f"{name}_{stem}{end}": shares[:, place] for place, end in ends.items()}
    return pl.DataFrame(columns | {"status": ["ok"] * POSTS})


def filled(sample, scored, names):
    """With the model's predictions as the labels."""
    rows = sample["id"].cast(int)
    answers = {name: scored[f"{name}_prediction"].gather(rows) for name in names}
    return pl.DataFrame(sample.to_dict() | answers)


@pytest.mark.parametrize(
    ("positive", "named"), [("pets", "topic"), ("pets,jobs", "topic"), ([2, 3], "stars"), (1, "stars")]
)
def test_positive_is_for_the_questions_that_it_names(positive, named):
    scored = scores()
    sample = manyviews.sample(scored, 100, positive=positive)
    assert not sample.equals(manyviews.sample(scored, 100))
    cells = manyviews.prevalence(scored, labelled=filled(sample, scored, CLASSES), positive=positive)
    assert [cell["question"] for cell in cells] == ["rude", named]


@pytest.mark.parametrize("command", [manyviews.prevalence, lambda *a, **k: manyviews.sample(*a, 9, **k)])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"positive": "pets,jobz"}, "Question 'topic': The positive class 'jobz'"),
        ({"positive": "pets", "questions": "stars"}, "^The positive class 'pets'"),
        ({"positive": "pest", "questions": ["topic", "stars"]}, "--positive names n"),
    ],
)
def test_a_slip_in_positive_is_refused(command, options, message):
    with pytest.raises(ManyviewsError, match=message):
        command(scores(), **options)
