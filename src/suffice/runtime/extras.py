"""Imports the optional libraries, naming the command that installs a missing one."""

import importlib
from types import ModuleType

from suffice.errors import UnsupportedError


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import `module`, which the extra `extra` provides and `purpose` needs."""
    package = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UnsupportedError(
            f"{purpose} needs {package}, which is not installed. Run `pip install {package}`, "
            f'or `pip install ".[{extra}]"` in a clone of suffice.'
        ) from error
