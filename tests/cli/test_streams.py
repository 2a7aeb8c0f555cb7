"""What reaches standard output, and the options that say how tables are read."""

import errno
import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.files.loans import loans

TALKER = """
import ctypes, os, sys
import numpy as np

class Talker:
    def __call__(self, rows):
        print("from Python")
        print("past the redirection", file=sys.__stdout__)
        os.write(1, b"from a descriptor")
        ctypes.CDLL(None).puts(b"from C")
        return (np.asarray(rows)[:, 0] > 0) * 1
"""
posix = pytest.mark.skipif(sys.platform == "win32", reason="It uses flock, libc and /dev.")


@posix
def test_only_the_result_reaches_standard_output(tmp_path):
    (tmp_path / "talker.py").write_text(TALKER)
    (tmp_path / "model.pkl").write_bytes(b"\x80\x02ctalker\nTalker\n)\x81.")
    (tmp_path / "data.csv").write_text("a,b\n0,0\n0,1\n1,0\n1,1\n")
    line = "-m suffice sufficient model.pkl data.csv --row 3 --delta 0.9 --json --trust-pickle"
    done = subprocess.run(
        [sys.executable, *line.split()], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["features"] == ["a"]
    for chatter in ("from Python", "past the redirection", "from a descriptor", "from C"):
        assert chatter in done.stderr


@posix
def test_standard_output_may_be_named():
    code = """
from suffice.cli.options import Output, Path, with_groups

@with_groups
def command(output: Output):
    output.write_text("result")

command(output=Path("/dev/stdout"))
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("result", "")


def test_every_table_is_read_as_stated(run):
    expected = run("sufficient FILES --rows rows.csv --format csv").out
    for name, table in (("data.csv", loans()), ("rows.csv", loans().head(12))):
        table.iloc[:, :-1].to_csv(name, header=False, index=False, encoding="cp850")
    line = "sufficient FILES --rows rows.csv --format csv --encoding cp850"
    assert "pass --no-header" in run(line).err
    answers, _ = zip(*(row.rsplit(",", 1) for row in expected.splitlines()), strict=True)
    found = run(f"{line} --no-header").out.splitlines()
    assert tuple(row.rsplit(",", 1)[0] for row in found) == answers


@pytest.mark.parametrize("option", ["--header", "--encoding latin-1"])
def test_rows_that_are_read_otherwise_are_not_resumed(option, run):
    for name in ("data", "rows"):
        loans().head(40 if name == "data" else 2).to_parquet(f"{name}.csv")
    line = "sufficient FILES --rows rows.csv -o out.jsonl"
    assert run(line).status == 0
    assert "a different question" in run(f"{line} --resume {option}").err


def test_a_row_of_dashes_takes_no_place_in_a_batch(run):
    header, *rows = Path("rows.csv").read_text("utf-8").splitlines(keepends=True)
    Path("rows.csv").write_text("".join([header, "-,-,-,-,-,-\n", *rows[:2]]), "utf-8")
    assert run("sufficient FILES --rows rows.csv").err == "Wrote 2 rows.\n"


@posix
@pytest.mark.filterwarnings("default")
def test_a_batch_runs_where_files_cannot_be_locked(run, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", flock)
    result = run("sufficient FILES --rows rows.csv -o out.jsonl")
    assert (result.status, len(Path("out.jsonl").read_text().splitlines())) == (0, 12)
    assert "'out.jsonl' cannot be locked" in result.err
