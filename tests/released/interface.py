"""The public names, arguments, defaults and flags, as plain data."""

import dataclasses
import inspect

import typer

import suffice
from suffice.cli.commands import application

# Members that look public, but that the manual of no release shows.
_NOT_SHOWN = {
    *("conditions_on_rows", "describe", "fitted", "law", "mentioned"),  # Of distributions.
    *("classes_", "Dependence.details", "Estimate.exact", "RuleSet.wanted"),
    *("Proof.certificates", "Proof.load"),
}
# The manual shows how to read these, and not how to make them.
_RESULTS = {
    *("Audit", "BatchVerdict", "Check", "Claim", "Comparison", "Condition", "Dependence"),
    *("Estimate", "Failure", "NoRecourse", "Plan", "PlanSet", "Proof", "Properties", "Reason"),
    *("ReasonSet", "Rule", "RuleSet", "Step", "Verdict"),
}


def shown(recorded):
    """The part of a release's interface that its manual shows. Only that is promised."""
    names = [n for n in recorded["names"] if _NOT_SHOWN.isdisjoint({n, n.rpartition(".")[2]})]
    calls = {n: call for n, call in recorded["calls"].items() if n in set(names) - _RESULTS}
    return {**recorded, "names": names, "calls": calls}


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
                if inspect.isroutine(getattr(thing, member, None)):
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
        for name, command in typer.main.get_command(application()).commands.items()
    }
