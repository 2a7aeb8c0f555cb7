"""Kernels are compiled once, with a notice, and work where nothing can be cached."""

import importlib
import os
import subprocess
import sys

import pytest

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


DAMAGE = {
    "empty index": ("nbi", lambda content: b""),
    "cut index": ("nbi", lambda content: content[: len(content) // 2]),
    "garbage index": ("nbi", lambda content: content[::-1]),
    "empty code": ("nbc", lambda content: b""),
    "cut code": ("nbc", lambda content: content[: len(content) // 2]),
    "garbage code": ("nbc", lambda content: content[::-1]),
    "zeroed code": ("nbc", lambda content: content[:200] + bytes(500) + content[700:]),
}


@pytest.mark.parametrize(("suffix", "damage"), DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_cache_is_rebuilt(tmp_path, monkeypatch, suffix, damage):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "cached.py").write_text(CALLEE.format(7))

    def compilations():
        sys.modules.pop("cached", None)
        number = importlib.import_module("cached").number
        assert number() == 7
        return sum(number.stats.cache_misses.values())

    assert compilations() == 1
    (file,) = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(damage(file.read_bytes()))
    assert [compilations(), compilations()] == [1, 0]


def test_kernels_with_bounds_checks_are_cached_apart(tmp_path):
    source = CALLEE.replace("number()", "number(values)").format("values[1]")
    (tmp_path / "callee.py").write_text(source)
    code = "import callee, numpy; callee.number(numpy.zeros(2)[:1])"
    run(code, tmp_path, NUMBA_CACHE_DIR=tmp_path, NUMBA_BOUNDSCHECK=0)
    with pytest.raises(subprocess.CalledProcessError) as failure:
        run(code, tmp_path, NUMBA_CACHE_DIR=tmp_path, NUMBA_BOUNDSCHECK=1)
    assert "IndexError" in failure.value.stderr
