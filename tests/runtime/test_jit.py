"""Kernels are compiled once, with a notice, and work where nothing can be cached."""

import errno
import importlib
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from suffice.runtime.jit import NUMBA_IS_TESTED

CALLEE = "from suffice.runtime.jit import kernel\n@kernel\ndef number():\n    return {}\n"
CALLER = "from callee import kernel, number\n@kernel\ndef twice():\n    return 2 * number()\n"


def run(code, folder, **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    return subprocess.run(
        [sys.executable, "-B", "-c", code],
        cwd=folder,
        env=inherited | {name: str(value) for name, value in environment.items()},
        capture_output=True,
        text=True,
        check=True,
    )


def twice(folder, number, **environment):
    (folder / "callee.py").write_text(CALLEE.format(number))
    (folder / "caller.py").write_text(CALLER)
    return int(run("import caller; print(caller.twice())", folder, **environment).stdout)


def test_only_a_first_run_says_that_it_is_compiling(tmp_path):
    code = "from suffice.models.vote import rounded; rounded(0.1, True)"
    first, second = (run(code, tmp_path, NUMBA_CACHE_DIR=tmp_path) for _ in range(2))
    assert "compiling" in first.stderr
    assert "compiling" not in second.stderr


def test_a_changed_callee_refreshes_its_cached_caller(tmp_path):
    assert [twice(tmp_path, 1), twice(tmp_path, 2)] == [2, 4]


def test_no_writable_folder_is_needed(tmp_path):
    # A file in the place of a folder stops even the superuser.
    blocked = tmp_path / "__pycache__"
    blocked.touch()
    assert twice(tmp_path, 3, HOME=blocked, XDG_CACHE_HOME=blocked) == 6
    assert not list(tmp_path.rglob("*.nbi"))


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    """Imports a kernel anew, as another process would."""
    if not NUMBA_IS_TESTED:
        pytest.skip("This release of Numba keeps kernels in its own cache.")
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    monkeypatch.syspath_prepend(tmp_path)
    source = CALLEE.replace("number()", "number(values)").format("values[0] + values[1]")
    (tmp_path / "cached.py").write_text(source)

    def imported():
        sys.modules.pop("cached", None)
        return importlib.import_module("cached").number

    return imported


def compilations(number, *dtypes):
    for dtype in dtypes:
        assert number(np.array([3, 4], dtype)) == 7
    return sum(number.stats.cache_misses.values())


@pytest.mark.parametrize("home", [mock.Mock(side_effect=RuntimeError), lambda *_, **__: Path("~")])
def test_no_home_folder_is_needed(tmp_path, monkeypatch, fresh, home):
    monkeypatch.setattr("numba.config.CACHE_DIR", "")
    monkeypatch.setattr("platformdirs.user_cache_path", home)
    monkeypatch.chdir(tmp_path)
    assert compilations(fresh(), int) == 1
    assert not list(tmp_path.rglob("*.nbi"))


DAMAGE = {
    "empty": lambda content: b"",
    "cut": lambda content: content[: len(content) // 2],
    "garbage": lambda content: content[::-1],
    "zeroed": lambda content: content[:200] + bytes(500) + content[700:],
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_cache_is_rebuilt(tmp_path, fresh, damage):
    assert compilations(fresh(), int) == 1
    (file,) = tmp_path.rglob("*.nbi")
    file.write_bytes(damage(file.read_bytes()))
    assert [compilations(fresh(), int), compilations(fresh(), int)] == [1, 0]


def test_an_entry_is_served_only_for_its_own_key(tmp_path, fresh):
    assert compilations(fresh(), int, float) == 2
    first, second = tmp_path.rglob("*.nbi")
    first.write_bytes(second.read_bytes())
    assert [compilations(fresh(), int, float), compilations(fresh(), int, float)] == [1, 0]


def test_a_full_disk_leaves_nothing_behind(tmp_path, fresh):
    with mock.patch("os.fsync", side_effect=OSError(errno.ENOSPC, "No space left")):
        assert compilations(fresh(), int) == 1
    assert not list(tmp_path.rglob("*.nbi"))


@pytest.mark.slow
def test_processes_that_write_at_once_keep_each_its_entry(tmp_path, fresh):
    dtypes = ["int64", "float64", "int32"]
    code = "import cached, numpy; cached.number(numpy.ones(2, {!r}))"
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda d: run(code.format(d), tmp_path, NUMBA_CACHE_DIR=tmp_path), dtypes))
    assert compilations(fresh(), *dtypes) == 0


@pytest.mark.slow
def test_kernels_with_bounds_checks_are_cached_apart(tmp_path):
    source = CALLEE.replace("number()", "number(values)").format("values[1]")
    (tmp_path / "callee.py").write_text(source)
    code = "import callee, numpy; callee.number(numpy.zeros(2)[:1])"
    run(code, tmp_path, NUMBA_CACHE_DIR=tmp_path, NUMBA_BOUNDSCHECK=0)
    with pytest.raises(subprocess.CalledProcessError) as failure:
        run(code, tmp_path, NUMBA_CACHE_DIR=tmp_path, NUMBA_BOUNDSCHECK=1)
    assert "IndexError" in failure.value.stderr
