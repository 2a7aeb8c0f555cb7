"""The list of slow cases keeps up with the tests."""

from pathlib import Path

from tests.tiers import STEPS


def test_every_listed_test_exists():
    for file, names in STEPS.items():
        source = (Path(__file__).parent / file).read_text(encoding="utf-8")
        assert [name for name in names if f"def {name}(" not in source] == []
