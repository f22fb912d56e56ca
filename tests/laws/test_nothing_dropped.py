"""Law 2 for records: whatever the reader has a name for changes the result or is refused, and nothing else does."""

import contextlib

import numpy as np
import pytest
from hypothesis import given, strategies as st
from laws import generators
from laws.changes import changed, cluttered
from laws.histories import histories, weighed, writers, written
from numpy.testing import assert_array_equal

import pkpred as pk


def result_of(model, history, writing):
    """Return the mean curve, which rests on every dose, level and weight."""
    posterior = pk.fit(model, pk.read_records(list(writing.tables), **writing.options), seed=1)
    end = history.end + max(order.every for order in history.orders) + 24  # past one more repeat
    times = [writing.time(hours) for hours in np.linspace(0.3, end, 20)]
    return pk.forecast(posterior, times, seed=1).latent.mean().value


@pytest.mark.slow
@generators.sampled
@given(generators.models(), st.data(), writers)
def test_a_change_alters_the_result_or_is_refused(spec, data, rng):
    model, history = weighed(spec), data.draw(histories(spec))
    writing = written(rng, history)
    before = result_of(model, history, writing)
    for other, must_be_refused in changed(rng, writing):
        with contextlib.suppress(pk.PkpredError):
            after = result_of(model, history, other)
            assert not must_be_refused and not np.array_equal(after, before), (writing, other)


@pytest.mark.slow
@generators.sampled
@given(generators.models(), st.data(), writers)
def test_a_harmless_column_changes_nothing(spec, data, rng):
    model, history = weighed(spec), data.draw(histories(spec))
    writing = written(rng, history)
    before = result_of(model, history, writing)
    for other in cluttered(rng, writing):
        assert_array_equal(result_of(model, history, other), before, repr(other))
