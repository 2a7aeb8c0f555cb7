"""Compiles a kernel that another one calls only as far as linking needs.

Numba would give each such kernel a Python wrapper, optimise it and emit its machine code, and then
do the last two again for every caller above it.
"""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import codegen, compiler, registry

_FOR_LINKING = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def dispatcher_of(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    """Python calls it as any other. Kernels call a twin of it."""
    entry = _Entry(function, targetoptions=options)
    callee = _Callee(function, targetoptions=options | _FOR_LINKING, pipeline_class=_Pipeline)
    entry.callee = callee
    return entry


class _Entry(registry.CPUDispatcher):  # type: ignore[misc]
    @property
    def _numba_type_(self) -> Any:
        return types.Dispatcher(self.callee)


class _Callee(registry.CPUDispatcher):  # type: ignore[misc]
    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        """A constant would get a signature of its own."""
        return super().get_call_template(tuple(map(types.unliteral, arguments)), keywords)

    def add_overload(self, compiled: Any) -> None:
        """With no machine code to point at, any key serves to find its library."""
        compiled = compiled._replace(entry_point=object())
        self.targetctx.insert_user_function(
            compiled.entry_point, compiled.fndesc, [compiled.library]
        )
        self.overloads[tuple(compiled.signature.args)] = compiled

    def _make_finalizer(self) -> Callable[[], None]:
        return lambda: None


class _Pipeline(compiler.Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.flags.no_compile = True
        self.state.library = _Library(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


class _Library(codegen.JITCodeLibrary):  # type: ignore[misc]
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
