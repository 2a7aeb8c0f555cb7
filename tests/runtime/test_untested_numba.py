"""On a release of Numba that we have not tested, kernels need only its public interface."""

import json
import subprocess

import numba
import pytest

from suffice.models.vote import settle
from suffice.runtime import jit
from tests.runtime.test_jit import CALLEE, CALLER, run

UNTESTED = "import numba; numba.__version__ = '0.999.0'\n"
PRIVATE_IS_UNUSED = "\nimport sys; assert 'suffice.runtime.compiler' not in sys.modules"

KERNELS = """
import numpy as np
from suffice.models.vote import ARGMAX, Vote, settle
from suffice.runtime.jit import borrowing

@borrowing
def borrowed(vote, leaves, scores):
    return settle(vote, leaves, scores)

def outcome():
    vote = Vote(np.array([[1.0, 2], [4, 8]]), np.zeros(2, np.int64), np.zeros(2), ARGMAX)
    vote = vote.staged(np.arange(2), ends=[1, 2], divisors=[1, 2], weights=[1, 3])
    scores = np.empty(2)
    return borrowed(vote, np.arange(2, dtype=np.int32), scores), scores.tolist()
"""

QUESTIONS = """
import json, numpy as np, pandas as pd, suffice
from sklearn.ensemble import RandomForestClassifier

data = pd.DataFrame(np.random.default_rng(0).integers(8, size=(200, 6)), columns=list("abcdef"))
model = RandomForestClassifier(5, max_depth=3, random_state=0).fit(data, data.a + data.b > 6)
explainer = suffice.Explainer(model, data)
asks = explainer.sufficient, explainer.contrastive
print(json.dumps([ask(data.iloc[at], time_limit=None).features for ask in asks for at in range(5)]))
"""


def untested(code, folder, **environment):
    return run(UNTESTED + code + PRIVATE_IS_UNUSED, folder, **environment)


def test_private_parts_are_used_only_on_a_tested_release():
    release = ".".join(numba.__version__.split(".")[:2])
    is_plain = type(settle) is type(numba.njit(lambda: 1))
    assert is_plain == (release not in jit.TESTED_RELEASES)


@pytest.mark.parametrize("ask", [run, untested])
def test_nested_tuples_and_borrowing_work_both_ways(tmp_path, ask):
    (tmp_path / "kernels.py").write_text(KERNELS)
    done = ask("import kernels; print(kernels.outcome())", tmp_path, NUMBA_CACHE_DIR=tmp_path)
    assert done.stdout == "(1, [7.0, 14.0])\n"
    assert "compiling" in done.stderr


@pytest.mark.slow
def test_the_cache_serves_until_a_callee_changes(tmp_path):
    (tmp_path / "caller.py").write_text(CALLER)
    code = "from caller import twice; print(twice(), len(twice.stats.cache_hits))"
    printed = []
    for number in (1, 2):
        (tmp_path / "callee.py").write_text(CALLEE.format(number))
        printed += [untested(code, tmp_path).stdout for _ in range(2)]
    assert printed == ["2 0\n", "2 1\n", "4 0\n", "4 1\n"]


@pytest.mark.slow
def test_no_writable_folder_is_needed(tmp_path):
    (tmp_path / "callee.py").write_text(CALLEE.format(3))
    blocked = tmp_path / "__pycache__"
    blocked.touch()
    code = "import callee; print(callee.number())"
    assert untested(code, tmp_path, HOME=blocked, XDG_CACHE_HOME=blocked).stdout == "3\n"


@pytest.mark.slow
def test_kernels_with_bounds_checks_are_cached_apart(tmp_path):
    source = CALLEE.replace("number()", "number(values)").format("values[1]")
    (tmp_path / "callee.py").write_text(source)
    code = "import callee, numpy; callee.number(numpy.zeros(2)[:1])"
    untested(code, tmp_path, NUMBA_BOUNDSCHECK=0)
    with pytest.raises(subprocess.CalledProcessError) as failure:
        untested(code, tmp_path, NUMBA_BOUNDSCHECK=1)
    assert "IndexError" in failure.value.stderr


@pytest.mark.slow
def test_a_forest_gets_the_same_reasons_both_ways(tmp_path):
    # Optimising would take LLVM most of the time.
    plain = json.loads(untested(QUESTIONS, tmp_path, NUMBA_CACHE_DIR=tmp_path, NUMBA_OPT=0).stdout)
    assert plain == json.loads(run(QUESTIONS, tmp_path).stdout)
    assert all(plain)
