"""The modules and names that pickles of earlier releases ask for, and where they are now."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

_MOVED = {
    "suffice.runtime.packed": ("runtime.bitsets", {"Packed": "BitsetMatrix"}),
    "suffice.results.saved_values": ("results.formats.values", {"Foreign": "OpaqueValue"}),
    "suffice.search.hitting.diagram": ("search.hitting.zdd", {"Diagram": "ZDD"}),
    "suffice.search.hitting.space": ("search.hitting.families", {"Explicit": "ListedSets"}),
}


class _Aliases:
    """Imports nothing until a pickle asks, so that `suffice --help` stays quick."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in _MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        path, renamed = _MOVED[module.__name__]
        members = vars(importlib.import_module(f"suffice.{path}"))
        vars(module).update({name: x for name, x in members.items() if not name.startswith("__")})
        vars(module).update({old: members[new] for old, new in renamed.items()})


def install() -> None:
    sys.meta_path.append(_Aliases())
