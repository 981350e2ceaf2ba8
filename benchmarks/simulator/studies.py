"""Annotation studies, and what `groups` says of them."""

from dataclasses import dataclass, field
from itertools import combinations

import numpy as np
import polars as pl
from scipy.special import ndtr, ndtri

from manyviews_train.config import make_config
from manyviews_train.data.annotations import read_annotations
from manyviews_train.people.study import Study

RATINGS = (0.5, 0.3, 0.15, 0.05)  # the shares above each step of a scale of five


@dataclass(frozen=True)
class Design:
    """The last group is the one that a setting "for b" is about."""

    # Who judges what:
    sizes: tuple = (30, 30)
    posts: int = 400
    per_post: int = 5
    shared_posts: int | None = None  # each group has its own posts, but for so many that all judge
    one_of_each: bool = False  # every post gets one member of each group
    b_breaks_ties: bool = False  # one of b judges only the posts on which the others disagree
    teams: bool = False  # the same few people always work together
    workload_spread: float = 0.0  # the standard deviation of the log of an annotator's workload
    work_for_b: float = 1.0
    harder_for_b: float = 0.0  # how far b's posts are the more positive ones
    real: pl.DataFrame | None = field(default=None, compare=False)  # post, annotator and group of a corpus
    # How they judge:
    shares: tuple = (0.4,)  # of judgements above each threshold
    classes: bool = False  # the steps are unordered
    lean_spread: float = 0.35
    own_taste: float = 0.2  # how far individuals, whatever their group, differ on a topic
    noise_for_b: float = 1.0  # it leaves b's rate as it is
    slips_for_b: float = 0.0  # the share of answers given at random, which moves b's rate to the middle
    lean_for_b: float = 0.0
    taste_for_b: float = 0.0


def _draw_annotators(chances, count, random):
    """For each row of chances, so many without replacement."""
    return np.argsort(random.exponential(size=chances.shape) / chances, axis=1)[:, :count]


def _assignments(design, level, random):
    """Each judgement's post and annotator, and each annotator's group."""
    group = np.repeat(np.arange(len(design.sizes)), design.sizes)
    in_b, people, posts = group == group.max(), len(group), np.arange(design.posts)
    chances = np.exp(random.normal(0, design.workload_spread, people)) * np.where(in_b, design.work_for_b, 1)
    chances = chances * np.exp(design.harder_for_b * level[:, None] * (2 * in_b - 1))
    if design.teams:
        team = random.permutation(people) // design.per_post
        chances = np.where(team == posts[:, None] % (people // design.per_post), 1, 1e-12)
    if design.shared_posts is not None:
        chances = np.where(group == posts[:, None] % len(design.sizes), chances, 1e-12)
    judged = np.zeros((design.posts, people), bool)
    if design.one_of_each or design.b_breaks_ties:
        for number in range(len(design.sizes)):
            count = design.per_post if design.b_breaks_ties and number < group.max() else 1
            own = np.where(group == number, chances, 1e-12)
            judged[posts[:, None], _draw_annotators(own, count, random)] = True
    else:
        judged[posts[:, None], _draw_annotators(chances, design.per_post, random)] = True
    judged[: design.shared_posts or 0] = True
    return *np.nonzero(judged), group


def simulate(design, seed):
    """The annotations, and for each group (posts, labels): one member's chance of each label."""
    random = np.random.default_rng(seed)
    if design.real is None:
        level = random.normal(size=design.posts)
        post, annotator, group = _assignments(design, level, random)
    else:
        post, annotator, of_row = (
            (design.real[name].rank("dense") - 1).to_numpy() for name in ("post", "annotator", "group")
        )
        level, group = random.normal(size=post.max() + 1), np.zeros(annotator.max() + 1, int)
        group[annotator] = of_row
    groups, steps = group.max() + 1, len(design.shares) + 1
    is_b, topic = np.arange(groups) == groups - 1, random.choice([-1, 1], len(level))
    noise = np.where(is_b, design.noise_for_b, 1.0)
    spread = np.sqrt(design.lean_spread**2 + design.own_taste**2 + noise**2)  # of members' scores of one post
    thresholds = -ndtri(design.shares) * np.sqrt(1 + spread**2)[:, None]
    centres = level + is_b[:, None] * (design.lean_for_b + design.taste_for_b * topic)

    own = group[annotator]
    lean, taste = (
        random.normal(0, sd, len(group))[annotator] for sd in (design.lean_spread, design.own_taste)
    )
    scores = centres[own, post] + lean + taste * topic[post] + noise[own] * random.normal(size=len(post))
    label = (scores[:, None] > thresholds[own]).sum(axis=1)
    slips = is_b[own] & (random.random(len(post)) < design.slips_for_b)
    label = np.where(slips, random.integers(steps, size=len(post)), label)

    below = ndtr((thresholds[:, None] - centres[..., None]) / spread[:, None, None])
    chances = np.diff(below, prepend=0, append=1)
    chances[-1] += design.slips_for_b * (1 / steps - chances[-1])
    table = pl.DataFrame({"text": post, "annotator": annotator, "group": own, "label": label})
    if design.b_breaks_ties:
        others = pl.col("group") < groups - 1
        table = table.filter(others | (pl.col("label").filter(others).n_unique().over("text") > 1))
    table = table.with_columns(
        pl.format("post {}", "text").alias("text"), pl.format("g{}", pl.col("group")).alias("group")
    )
    return table, {f"g{number}": own for number, own in enumerate(chances)}


def study_of(table, classes=False):
    annotations = read_annotations(make_config({"data": "simulated", "by": ["group"]}), table=table)
    return Study(annotations, ordinal=annotations.labels.may_be_ratings and not classes)


def _posts_linked_to(study, names):
    """The numbers of the posts that some chain of annotators links to those groups."""
    judgements, trait = study.judgements, study.analyses["group"].trait
    members = np.isin(trait.group, [trait.names.index(name) for name in names])
    linked = np.isin(judgements.design.component, judgements.design.component[members])
    texts = study.annotations.posts["text"].gather(np.unique(judgements.post[linked[judgements.annotator]]))
    return texts.str.strip_prefix("post ").cast(pl.Int64).to_numpy()


def findings(found):
    return {
        "any finding": [found.differs or bool(found.less_consistent)],
        "differs": [found.differs],
        "in rate": [found.differs_in_rate],
        "in posts": [found.differs_in_posts],
        "less consistent": [bool(found.less_consistent)],
        "cannot tell": [found.too_few],
    }


def check_study(design, seed):
    """What was found, and whether each printed interval covers the truth."""
    table, chances = simulate(design, seed)
    study = study_of(table, design.classes)
    found, scale = study.traits["group"], study.scale
    steps = [int(label) for label in scale.labels]
    values = np.array(steps)[:, None] if scale.measures == ["mean rating"] else scale.values
    truths, gaps = {}, {}
    for names in found.sets:
        posts = _posts_linked_to(study, names)
        truths |= {name: chances[name][posts][:, steps].mean(axis=0) @ values for name in names}
        gaps |= {(first, second): truths[first] - truths[second] for first, second in combinations(names, 2)}
    column = scale.measures.index(found.measure)
    rates = [
        own.low <= truths[name][column] <= own.high
        for name, own in found.groups.items()
        if own.low is not None
    ]
    contrasts = [
        each.difference.low
        <= gaps[each.first, each.second][scale.measures.index(each.measure)]
        <= each.difference.high
        for each in study.analyses["group"].contrasts()
        if each.difference and (each.first, each.second) in gaps
    ]
    return findings(found) | {"rates cover": rates, "contrasts cover": [all(contrasts)] if contrasts else []}


# The groups are alike in every way.
ALIKE = {
    "30 and 30": Design(),
    "10 and 10, all on the same posts": Design((10, 10), 200, per_post=20),
    "4 and 4, on the same posts, strong own tastes": Design((4, 4), per_post=8, own_taste=0.7),
    "3 and 3": Design((3, 3), per_post=3),
    "pools, 20% of posts shared": Design((10, 10), per_post=4, shared_posts=80),
    "pools, 5% shared": Design((10, 10), per_post=4, shared_posts=20),
    "pools, 5% shared, no leans": Design((10, 10), per_post=4, shared_posts=20, lean_spread=0, own_taste=0),
    "pools, 2.5% shared, rare class": Design((30, 30), 400, 4, shared_posts=10, shares=(0.1,)),
    "pools, 1% shared": Design((10, 10), per_post=4, shared_posts=4),
    "pools, one post shared": Design((10, 10), per_post=4, shared_posts=1),
    "6 of 60 with ten times the work": Design((54, 6), 1000, work_for_b=10),
    "6 of 60 with ten times the work, strong own tastes": Design((54, 6), 1000, work_for_b=10, own_taste=0.7),
    "very uneven workloads": Design(workload_spread=1.5),
    "b gets the positive posts": Design(harder_for_b=0.8),
    "fixed teams of three": Design((21, 21), 1400, per_post=3, teams=True),
    "one member of each of four groups on a post": Design((10, 10, 10, 10), one_of_each=True),
    "b breaks the ties of two others": Design((10, 6), 600, 2, b_breaks_ties=True),
    "two labels a post": Design(posts=800, per_post=2),
    "a crowd with four labels each": Design((250, 250), per_post=5),
    "groups of 40, 12, 5, 3 and 3": Design((40, 12, 5, 3, 3), 800),
    "a class of 3%": Design((40, 8), 1000, shares=(0.03,)),
    "ratings": Design((40, 8), shares=RATINGS),
    "three classes": Design((40, 8), shares=(0.5, 0.15), classes=True),
}
# Group b is only less consistent.
NOISIER = {
    "8 of 80 noisier by a quarter": Design((72, 8), 1000, 8, noise_for_b=1.25),
    "8 of 80 noisier by half": Design((72, 8), 1000, 8, noise_for_b=1.5),
    "8 of 80 noisier by half, ratings": Design((72, 8), 1000, 8, noise_for_b=1.5, shares=RATINGS),
    "10 of 20 twice as noisy, on the same posts": Design((10, 10), per_post=20, noise_for_b=2),
    "15 of 60 answer a third at random, class of 20%": Design(
        (45, 15), 1000, shares=(0.2,), slips_for_b=0.33
    ),
    "30 of 60 answer wholly at random": Design(posts=1000, shares=(0.5,), slips_for_b=1),
}
DIFFERENT = {
    "b leans": Design(lean_for_b=0.5),
    "b leans, all on the same posts": Design((10, 10), per_post=20, lean_for_b=0.8),
    "b leans, class of 5%": Design(posts=1000, shares=(0.05,), lean_for_b=0.6),
    "b leans, pools with 5% shared": Design((10, 10), per_post=4, shared_posts=20, lean_for_b=0.8),
    "b answers a tenth at random, so its rate is 14% for 10%": Design(
        posts=1000, shares=(0.1,), slips_for_b=0.1
    ),
    "b has its own taste, one of each of four groups on a post": Design(
        (10, 10, 10, 10), 1000, one_of_each=True, taste_for_b=1.2
    ),
    "b has its own taste": Design(taste_for_b=1.2),
    "b has its own taste, three labels a post": Design(posts=2000, per_post=3, taste_for_b=1.2),
    "b has its own taste, pools with 5% shared": Design(
        (10, 10), per_post=4, shared_posts=20, taste_for_b=1.2
    ),
}
