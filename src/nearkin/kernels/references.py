"""Passes named tuples of arrays between helpers by reference. It changes speed, never results.

Numba expands each array to seven arguments, so a helper that takes the scan's state would have
hundreds. Compiling them takes seconds, and passing them takes longer than a short helper.
"""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, intrinsic, lower_getattr_generic, models, register_model


class _ReferenceType(types.Type):
    def __init__(self, target: Any) -> None:
        super().__init__(f"Reference({target})")
        self.target = target

    @property
    def mangling_args(self) -> tuple[str, tuple[int]]:
        return "Reference", (self.target._code,)


@register_model(_ReferenceType)
class _ReferenceModel(models.PrimitiveModel):
    def __init__(self, manager: Any, type_: _ReferenceType) -> None:
        super().__init__(manager, type_, manager.lookup(type_.target).get_value_type().as_pointer())

    def from_argument(self, builder: Any, value: Any) -> Any:
        value.add_attribute("noalias")  # A tuple is immutable, so no store changes its fields.
        return value


def _get_field_type(reference: _ReferenceType, name: str) -> Any:
    """A nested tuple of arrays stays a reference."""
    field = reference.target[reference.target.fields.index(name)]
    is_nested = isinstance(field, types.BaseNamedTuple)
    has_arrays = is_nested and any(isinstance(member, types.Array) for member in field)
    return _ReferenceType(field) if has_arrays else field


@infer_getattr
class _ReferenceAttributes(AttributeTemplate):
    key = _ReferenceType

    def generic_resolve(self, reference: _ReferenceType, name: str) -> Any:
        return _get_field_type(reference, name) if name in reference.target.fields else None


@lower_getattr_generic(_ReferenceType)
def _lower_field(_: Any, builder: Any, reference: _ReferenceType, value: Any, name: str) -> Any:
    address = cgutils.gep_inbounds(builder, value, 0, reference.target.fields.index(name))
    is_reference = isinstance(_get_field_type(reference, name), _ReferenceType)
    return address if is_reference else builder.load(address)


@intrinsic
def as_reference(_: Any, value: Any) -> Any:
    """Copy a named tuple to the kernel's stack frame. The result has the same attributes."""

    def lower(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return cgutils.alloca_once_value(builder, values[0])

    return _ReferenceType(value)(value), lower
