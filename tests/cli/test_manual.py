"""The commands in the manual run, in order, after the Python on their page."""

import re
import shlex
from pathlib import Path

import pytest
import typer

from suffice.cli.commands import application
from suffice.cli.main import main

DOCS = Path(__file__).parents[2] / "docs"
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def blocks(page):
    """Up to the last one that holds a command."""
    found = BLOCK.findall(page.read_text("utf-8"))
    while found and not (found[-1][0] == "sh" and commands(found[-1][1])):
        found.pop()
    return found


def commands(script):
    lines = script.replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("suffice ")]


@pytest.mark.parametrize(
    "page", [p for p in sorted(DOCS.glob("*.md")) if blocks(p)], ids=lambda p: p.name
)
def test_commands_succeed(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    namespace = {"__name__": "__main__"}
    for language, code in blocks(page):
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
        for arguments in commands(code) if language == "sh" else ():
            assert main(arguments) == 0, (arguments, capsys.readouterr().err)


def test_the_reference_has_every_option():
    reference = (DOCS / "commands.md").read_text("utf-8")
    names = {
        option.opts[0]
        for command in typer.main.get_command(application()).commands.values()
        for option in command.params
        if option.param_type_name == "option"
    }
    assert sorted(name for name in names if not re.search(f"`{name}[` ]", reference)) == []
