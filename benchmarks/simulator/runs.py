"""Repeating a check over seeds."""

from collections import defaultdict
from functools import partial

import numpy as np


def shares(check, design, runs, mapper=map):
    """How often each outcome is true, over the seeds from 0 on. One that never arose is left out."""
    outcomes = defaultdict(list)
    for found in mapper(partial(check, design), range(runs)):
        for name, own in found.items():
            outcomes[name] += own
    return {name: float(np.mean(own)) for name, own in outcomes.items() if own}
