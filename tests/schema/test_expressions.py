import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from suffice import InputError
from suffice.schema.column import Column
from suffice.schema.containers import open_table
from suffice.schema.expressions import Expression
from suffice.schema.table import Schema

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "a": RNG.choice([-1.5, 0.0, 0.1, 2.0, np.nan], 200),
        "b": RNG.integers(-2, 3, 200),
        "größe & more": RNG.choice([0.0, 0.3, 1.0], 200),
        "job": RNG.choice(np.array(["cook", "it's `x`", "a|b", np.nan], dtype=object), 200),
        "owner": RNG.random(200) < 0.5,
    }
)
COLUMNS = [Column.of(name, DATA[name]) for name in DATA]
ROWS = Schema(tuple(COLUMNS), open_table(DATA)[1], tuple(DATA)).encode(DATA)

NAMES = st.sampled_from(["a", "b", "`größe & more`"])
SUMS = st.recursive(
    NAMES,
    lambda part: (
        st.builds("({} {} {})".format, part, st.sampled_from("+-"), part | st.just("0.1"))
        | st.builds("{} {} 3".format, part, st.sampled_from("*/"))
        | part.map("-{}".format)
    ),
    max_leaves=3,
)
RELATIONS = st.sampled_from(["<", "<=", "==", "!=", ">=", ">"])
TESTS = st.builds("{} {} {}".format, SUMS, RELATIONS, SUMS | st.just("0")) | st.sampled_from(
    [
        "owner",
        "job == 'cook'",
        "'a|b' != job",
        "job in ['cook', 'a|b']",
        "job not in ['cook']",
        "b in [-2, 1]",
        "-1 <= b < a",
        "a != a",
    ]
)
PREDICATES = st.recursive(
    TESTS,
    lambda part: (
        st.builds("{} {} {}".format, part, st.sampled_from(["and", "or", "&", "|"]), part)
        | part.map("(not ({}))".format)
        | part.map("(~({}))".format)
    ),
    max_leaves=4,
)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(PREDICATES)
def test_a_constraint_means_what_it_does_to_pandas(text):
    predicate = Expression(text, "It").predicate(COLUMNS)
    wanted = DATA.eval(text, engine="python").to_numpy()
    assert (predicate(ROWS) == wanted).all()
    assert ((~predicate)(ROWS) != wanted).all()


@pytest.mark.parametrize("text", ["a / b", "(a - 1) * b / `größe & more` + owner", "-a * a"])
def test_a_formula_gives_the_numbers_of_pandas(text):
    found = Expression(text, "It").formula(COLUMNS)(ROWS)
    np.testing.assert_array_equal(found, DATA.eval(text, engine="python"))


def test_the_weights_of_a_comparison_are_those_of_its_text():
    test = Expression("2 * (a - b / 4) + 1 <= -b", "It").predicate(COLUMNS)
    assert test.difference == ({0: 2.0, 1: 0.5}, 1.0)


@pytest.mark.parametrize(
    ("text", "place", "cause"),
    [
        ("a <= <= b", 6, "does not parse"),
        ("a = b", 3, "== for equality"),
        ("", 1, "does not parse"),
        ("a <= b # note", 8, "does not parse"),
        ("`größe & more` > 0 & jbo == 'cook'", 22, "Did you mean 'job'"),
        ("job == 'cok'", 8, "Did you mean 'cook'"),
        ("job == cook", 8, "Put text in quotes"),
        ("job <= 3", 1, "holds categories"),
        ("1 + a * b <= 1", 5, "'a \\* b' is not linear"),
        ("a / b <= 1", 1, "not linear"),
        ("a / 0 <= 1", 1, "not linear"),
        ("b < abs(a)", 5, "calls a function"),
        ("__import__('os').getcwd() == 1", 1, "calls a function"),
        ("a ** 2 < 1", 1, "is not made of"),
        ("a.real < 1", 1, "is not made of"),
        ("a < 1e999", 5, "not a finite number"),
        ("a < 'x'", 5, "not a finite number"),
        ("a + b", 1, "is not true or false"),
        ("a is None", 1, "cannot be compared so"),
        ("-" * 100 + "a < 1", 64, "levels deep"),
    ],
)
def test_a_fault_is_refused_with_its_place(text, place, cause):
    with pytest.raises(InputError, match=f"at character {place}: .*{cause}"):
        Expression(text, "It").predicate(COLUMNS)


@pytest.mark.parametrize("text", ["a < 1 or " * 300, "(" * 900 + "a" + ")" * 900, "a\0", 3])
def test_what_python_would_choke_on_is_refused(text):
    with pytest.raises(InputError, match=r"too long|does not parse|as text"):
        Expression(text, "It")
