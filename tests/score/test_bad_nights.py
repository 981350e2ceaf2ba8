"""The invariants of docs/architecture.md, over random histories of a lake."""

from collections import Counter

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.stateful import run_state_machine_as_test

from benchmarks.bad_nights import BadNights


@pytest.mark.slow
def test_nothing_is_lost_and_success_means_a_fresh_jobs_output(bundle, posts):
    seen = Counter()
    machine = type("Nights", (BadNights,), {"bundle": bundle, "posts": posts, "seen": seen})
    quick = settings(max_examples=15, stateful_step_count=25, suppress_health_check=list(HealthCheck))
    run_state_machine_as_test(machine, settings=quick)
    assert len(seen) == 4, seen
