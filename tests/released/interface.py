"""The public names, arguments, defaults and flags, as plain data."""

import dataclasses
import inspect

import typer

import suffice
from suffice.cli.commands import app


def interface():
    things = {name: getattr(suffice, name) for name in suffice.__all__}
    for name, thing in vars(suffice.plot).items():
        if name in getattr(suffice.plot, "__all__", ()):
            things[f"plot.{name}"] = thing
    calls, attributes = {}, []
    for name, thing in things.items():
        if not (inspect.isclass(thing) and issubclass(thing, BaseException)):
            calls[name] = _parameters(thing)
        if inspect.isclass(thing):
            members = _members(thing)
            attributes += [f"{name}.{member}" for member in members]
            for member in members:
                if inspect.isfunction(getattr(thing, member, None)):
                    calls[f"{name}.{member}"] = _parameters(getattr(thing, member))
    return {"names": [*things, *attributes], "calls": calls, "commands": _commands()}


def _members(kind):
    fields = [f.name for f in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    own = [name for base in kind.__mro__ if "suffice" in base.__module__ for name in vars(base)]
    return sorted({name for name in fields + own if not name.startswith("_")})


def _parameters(function):
    return [
        [
            each.name,
            each.kind.name,
            "required" if each.default is each.empty else repr(each.default),
        ]
        for each in inspect.signature(function).parameters.values()
        if not each.name.startswith("_")
    ]


def _commands():
    return {
        name: {
            "files": [p.name for p in command.params if p.param_type_name == "argument"],
            "flags": {
                flag: ["required" if p.required else repr(p.default), p.multiple]
                for p in command.params
                if p.param_type_name == "option"
                for flag in p.opts
            },
        }
        for name, command in typer.main.get_command(app).commands.items()
    }
