"""A SIMD vector of `LANES` float32 values as a numba type. Unlike an array, it stays in registers.

Indices are flat offsets into contiguous arrays, and are not bounds-checked.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

LANES = 64


def _build_vector_type(element: Any) -> Any:
    return ir.VectorType(element, LANES)


_FLOAT_VECTOR, _INT_VECTOR = _build_vector_type(ir.FloatType()), _build_vector_type(ir.IntType(32))


class _VectorType(types.Type):
    pass


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOAT_VECTOR)


_vector = _VectorType("simd_vector")


def _get_pointer(context: Any, builder: Any, numba_type: Any, array: Any, index: Any) -> Any:
    data = context.make_array(numba_type)(context, builder, array).data
    return builder.bitcast(
        builder.gep(data, [index]), _build_vector_type(context.get_value_type(numba_type.dtype)).as_pointer()
    )


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Load a vector from a float32 array, or from a uint16 array of bfloat16 bits."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        stored = builder.load(_get_pointer(context, builder, array, *args), align=1)
        if array.dtype == types.float32:
            return stored
        return builder.bitcast(builder.shl(builder.zext(stored, _INT_VECTOR), _INT_VECTOR(16)), _FLOAT_VECTOR)

    return _vector(array, types.intp), generate_code


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Store a vector in a float32 array, or truncated to integers in a uint8 array."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer, stored = _get_pointer(context, builder, array, *args[:2]), args[2]
        if array.dtype == types.uint8:
            stored = builder.trunc(builder.fptosi(stored, _INT_VECTOR), _build_vector_type(ir.IntType(8)))
        builder.store(stored, pointer, align=1)
        return context.get_dummy_value()

    return types.none(array, types.intp, _vector), generate_code


@intrinsic
def broadcast_scalar(_: Any, scalar: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.insert_element(_FLOAT_VECTOR(None), args[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, _INT_VECTOR(None))

    return _vector(types.float32), generate_code


@intrinsic
def multiply_add(_: Any, total: Any, left: Any, right: Any) -> Any:
    """Return total + left * right."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fadd(args[0], builder.fmul(*args[1:], flags=["contract"]), flags=["contract"])

    return _vector(_vector, _vector, _vector), generate_code


@intrinsic
def select_greater(_: Any, value: Any, threshold: Any, if_greater: Any, otherwise: Any) -> Any:
    """Return `if_greater` in the lanes where value > threshold, and `otherwise` in the others."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *args[:2]), *args[2:])

    return _vector(_vector, _vector, _vector, _vector), generate_code
