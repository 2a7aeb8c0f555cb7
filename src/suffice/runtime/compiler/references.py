"""Passes a named tuple to kernels as one pointer.

Numba passes a tuple by value, as seven words for each array, and counts references to each. With
dozens of arrays, that is most of the code that it has to compile.
"""

import hashlib
from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils, imputils
from numba.core.datamodel import models
from numba.core.typing.templates import AttributeTemplate

_WORD = 8
_NOT_CAPTURED = "nocapture" if "nocapture" in ir.ArgumentAttributes._known else "captures(none)"


class Reference(types.Type):  # type: ignore[misc]
    """A pointer to a tuple's fields, which lie on the stack of the call from Python."""

    def __init__(self, name: str, fields: dict[str, Any]) -> None:
        self.fields = fields
        digest = hashlib.sha256(repr(fields).encode()).hexdigest()
        super().__init__(f"{name}_{digest[:12]}")


def register(named_tuple: Any) -> None:
    def typeof(value: Any, context: Any) -> Reference:
        kinds = (extending.typeof_impl(field, context) for field in value)
        return Reference(named_tuple.__name__, dict(zip(value._fields, kinds, strict=True)))

    extending.typeof_impl.register(named_tuple)(typeof)


@extending.register_model(Reference)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    """The fields of a nested tuple lie within those of its owner."""

    def __init__(self, manager: Any, reference: Reference) -> None:
        members, self.least_size = [], 0
        for kind in reference.fields.values():
            model, nested = manager[kind], isinstance(kind, Reference)
            members.append(model.struct if nested else model.get_value_type())
            self.least_size += model.least_size if nested else _least_size(members[-1])
        self.struct = ir.LiteralStructType(members)
        super().__init__(manager, reference, self.struct.as_pointer())

    def from_argument(self, builder: Any, pointer: Any) -> Any:
        if isinstance(pointer, ir.Argument):
            # These let LLVM move the reading of a field out of a loop.
            for attribute in ("noalias", _NOT_CAPTURED):
                pointer.add_attribute(attribute)
            pointer.attributes.dereferenceable = self.least_size
            pointer.attributes.align = _WORD
        return pointer


def _least_size(member: Any) -> int:
    """In bytes, without padding."""
    if isinstance(member, ir.Aggregate):
        return sum(map(_least_size, member.elements))
    if isinstance(member, ir.IntType):
        return int(member.width) // 8
    return _WORD if isinstance(member, (ir.PointerType, ir.DoubleType)) else 0


@extending.infer_getattr
class _Fields(AttributeTemplate):  # type: ignore[misc]
    key = Reference

    def generic_resolve(self, reference: Reference, name: str) -> Any:
        return reference.fields.get(name)


def _read(context: Any, builder: Any, reference: Reference, pointer: Any, name: str) -> Any:
    kind = reference.fields[name]
    place = cgutils.gep_inbounds(builder, pointer, 0, list(reference.fields).index(name))
    if isinstance(kind, Reference):
        return place
    value = builder.load(place)
    if isinstance(kind, types.Array):  # With no owner in sight, LLVM drops its reference counts.
        return builder.insert_value(value, value.type.elements[0](None), 0)
    return imputils.impl_ret_borrowed(context, builder, kind, value)


def _unbox(reference: Reference, named_tuple: Any, unboxing: Any) -> Any:
    builder, cleanups = unboxing.builder, list[Callable[[], None]]()
    pointer = cgutils.alloca_once(builder, unboxing.context.data_model_manager[reference].struct)
    failed = _fill(pointer, reference, named_tuple, unboxing, cleanups)
    return extending.NativeValue(pointer, failed, lambda: [cleanup() for cleanup in cleanups])


def _fill(
    pointer: Any,
    reference: Reference,
    named_tuple: Any,
    unboxing: Any,
    cleanups: list[Callable[[], None]],
) -> Any:
    """Emit the code that copies the fields. Gives the flag that tells whether it failed."""
    builder, failed = unboxing.builder, cgutils.false_bit
    python = unboxing.context.subtarget(enable_nrt=False).get_python_api(builder)
    for position, kind in enumerate(reference.fields.values()):
        place = cgutils.gep_inbounds(builder, pointer, 0, position)
        field = python.tuple_getitem(named_tuple, position)
        if isinstance(kind, Reference):
            failed = builder.or_(failed, _fill(place, kind, field, unboxing, cleanups))
        elif isinstance(kind, types.Array):  # The caller's tuple keeps it alive.
            python.numba_array_adaptor(field, builder.bitcast(place, python.voidptr))
        else:
            native = unboxing.unbox(kind, field)
            builder.store(native.value, place)
            failed = builder.or_(failed, native.is_error)
            if native.cleanup is not None:
                cleanups.append(native.cleanup)
            if unboxing.context.enable_nrt:
                cleanups.append(partial(unboxing.context.nrt.decref, builder, kind, native.value))
    return failed


extending.lower_getattr_generic(Reference)(_read)
extending.unbox(Reference)(_unbox)
