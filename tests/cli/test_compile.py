"""`suffice compile` leaves nothing for a later run to compile."""

import subprocess
import sys

import pytest

SECOND_RUN = """
import gc
from numba.core.dispatcher import Dispatcher
from suffice.cli import compiling

for exercise in compiling.EXERCISES:
    compiling.run(exercise)
kernels = [k for k in gc.get_objects() if type(k) is not type and issubclass(type(k), Dispatcher)]
ours = [k for k in kernels if k.__module__.startswith("suffice.") and k.signatures]
print(len(ours) > 50, [k.__name__ for k in ours if k.stats.cache_misses])
print(sorted(k.__name__ for k in ours if len(k.signatures) > 1))
"""


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True)


@pytest.mark.slow
def test_a_second_run_compiles_nothing_and_a_kernel_has_one_signature():
    assert "The kernels are in" in python("-m", "suffice", "compile", "--n-jobs", "1").stderr
    # These have a variant on purpose: for trees of many leaves, for rows that need no tables, and
    # for cells in place of values.
    several = "['_add_changes', '_reach', 'draw_values']"
    assert python("-c", SECOND_RUN).stdout.splitlines() == ["True []", several]
