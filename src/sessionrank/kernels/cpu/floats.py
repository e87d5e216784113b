"""Scalar float operations for kernels, in forms that the compiler can vectorise."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from sessionrank.kernels.compiler import inlined

_MAX_EXP_ARGUMENT = 87.0  # exp(87) and exp(-87) are normal float32 numbers
_LOG_2 = float(np.log(2))
_TAYLOR_COEFFICIENTS = tuple(np.float32(1 / factorial) for factorial in (720, 120, 24, 6, 2, 1, 1))


@intrinsic
def to_float32(_: Any, stored: Any) -> Any:
    """Convert a float32, or the bits of a bfloat16 (the high half of a float32), to float32."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if stored == types.float32:
            return args[0]
        int32 = context.get_value_type(types.int32)
        return builder.bitcast(
            builder.shl(builder.zext(args[0], int32), int32(16)), context.get_value_type(types.float32)
        )

    return types.float32(stored), generate_code


@intrinsic
def to_storage_type(_: Any, value: Any, array: Any) -> Any:
    """Convert a float32 to the element type of `array`, rounding to nearest."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if array.dtype == types.float32:
            return args[0]
        int32 = context.get_value_type(types.int32)
        high_bits = builder.lshr(builder.add(builder.bitcast(args[0], int32), int32(0x8000)), int32(16))
        return builder.trunc(high_bits, context.get_value_type(array.dtype))

    return array.dtype(types.float32, array), generate_code


@intrinsic
def _exp2_integer(_: Any, power: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        int32 = context.get_value_type(types.int32)
        exponent = builder.add(builder.fptosi(args[0], int32), int32(127))
        return builder.bitcast(builder.shl(exponent, int32(23)), args[0].type)

    return types.float32(types.float32), generate_code


@inlined
def exp(x: np.float32) -> np.float32:
    """Return exp(x) with a relative error of a few 1e-6. The C library's exp does not vectorise."""
    x = np.float32(_MAX_EXP_ARGUMENT) if x > np.float32(_MAX_EXP_ARGUMENT) else x
    x = np.float32(-_MAX_EXP_ARGUMENT) if x < np.float32(-_MAX_EXP_ARGUMENT) else x
    power = np.floor(x * np.float32(1 / _LOG_2) + np.float32(0.5))
    remainder, series = x - power * np.float32(_LOG_2), np.float32(0)
    for coefficient in _TAYLOR_COEFFICIENTS:
        series = series * remainder + coefficient
    return series * _exp2_integer(power)
