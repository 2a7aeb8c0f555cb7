"""What all tests share: seeded examples, their tiers, and no self-check made twice."""

import gc
import hashlib
import os

import cloudpickle
import pytest
from hypothesis import HealthCheck, settings

from tests import tiers

# The models are tiny, and test workers that spin on all cores only slow one another.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

_PASSED_SELF_CHECKS = set()


def pytest_configure(config):
    config.addinivalue_line("markers", "quick: in the sample that `make quick` runs")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    tiers.mark_slow(items)
    tiers.mark_quick(items)


def pytest_collection_finish():
    """The libraries are imported by now, and the garbage collector need not walk them again."""
    gc.freeze()


@pytest.fixture(autouse=True, scope="module")
def self_check_each_reading_once(request):
    """A self-check is seeded, so it would pass again on the very same model, form and data.

    Those repeats took an eighth of the tests' time. The readers' own tests make every check.
    """
    from suffice.readers.selfcheck import SelfCheck

    class Remembering:
        def __init__(self, *arguments):
            self.arguments = arguments

        def run(self, **options):
            key = _digest((self.arguments, options))
            if key is None or key not in _PASSED_SELF_CHECKS:
                SelfCheck(*self.arguments).run(**options)
                _PASSED_SELF_CHECKS.add(key)

    with pytest.MonkeyPatch.context() as patch:
        if not request.node.nodeid.startswith("tests/readers/"):
            patch.setattr("suffice.readers.registry.SelfCheck", Remembering)
        yield


def _digest(value):
    try:
        return hashlib.sha256(cloudpickle.dumps(value)).digest()
    except Exception:  # A model that cannot be pickled is checked each time.
        return None
