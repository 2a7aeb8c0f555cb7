"""The arithmetic of sets of values, at the boundaries between floats."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from suffice.schema.floats import float32_cut, last_true
from suffice.schema.valueset import ValueSet

floats = st.floats(allow_nan=False)
value_sets = st.builds(
    ValueSet.joining, st.lists(st.tuples(floats, floats), max_size=3), st.booleans()
)


@settings(max_examples=300)
@given(floats)
def test_float32_cut_is_the_last_float_that_rounds_low_enough(threshold):
    cut = float32_cut([threshold])
    with np.errstate(over="ignore"):
        at, after = np.append(cut, np.nextafter(cut, np.inf)).astype(np.float32).tolist()
    assert at <= threshold
    assert after > threshold or threshold == np.inf


@given(floats)
def test_last_true_finds_the_very_float(limit):
    assert last_true(lambda values: values <= limit, -np.inf, np.inf) == [limit]


@settings(max_examples=100)
@given(value_sets, value_sets)
def test_set_operations_agree_with_membership(one, other):
    ends = np.ravel([*one.spans, *other.spans])
    with np.errstate(over="ignore"):
        probes = np.concatenate(
            [ends, *(np.nextafter(ends, s) for s in (-np.inf, np.inf)), [np.nan]]
        )
    in_one, in_other = (np.array([values.has(p) for p in probes]) for values in (one, other))
    assert ((one | other).has_each(probes) == (in_one | in_other)).all()
    assert ((one & other).has_each(probes) == (in_one & in_other)).all()
    assert ((~one).has_each(probes) == ~in_one).all()
