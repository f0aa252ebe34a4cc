"""Short vectors for Numba loops, held in registers.

Numba vectorises a simple loop by itself, but it cannot keep a row of running sums in registers
across an outer loop, and it calls `exp` one number at a time. These types are LLVM's portable
vectors, which become AVX on x86 and NEON on Arm. Arithmetic mixes vectors and scalars freely.
Loads and stores take a flat index into a contiguous array, and check no bounds.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

from mapfit.core.jit import compiled

WIDE_BYTES = 256
"""Eight AVX registers: enough independent sums to keep the multipliers busy."""
NARROW_BYTES = 64
"""Two AVX registers, for loops that hold several vectors at once."""


class Lanes(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype = dtype
        self.count = count
        super().__init__(f"Lanes({dtype}, {count})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


def _address(context: Any, builder: Any, array_type: Any, array: Any, at: Any, vector: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [at]), vector.as_pointer())


def _loader(size: int) -> Any:
    def load(_: Any, array: Any, at: Any) -> Any:
        lanes = Lanes(array.dtype, size * 8 // array.dtype.bitwidth)

        def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
            vector = context.get_value_type(lanes)
            address = _address(context, builder, array, args[0], args[1], vector)
            return builder.load(address, align=4)

        return lanes(array, types.intp), emit

    return intrinsic(load)


wide = _loader(WIDE_BYTES)
narrow = _loader(NARROW_BYTES)


@intrinsic
def store(_: Any, array: Any, at: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        address = _address(context, builder, array, args[0], args[1], args[2].type)
        builder.store(args[2], address, align=4)

    return types.void(array, types.intp, value), emit


@intrinsic
def lane(_: Any, vector: Any, index: Any) -> Any:
    def emit(_context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.extract_element(*args)

    return vector.dtype(vector, types.intp), emit


def _lanewise(operation: Callable[..., Any], operands: tuple[Any, ...]) -> Any:
    """The signature and code of `operation(builder, *vectors)`, with scalars broadcast."""
    lanes = next(operand for operand in operands if isinstance(operand, Lanes))

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        blank = ir.Constant(context.get_value_type(lanes), ir.Undefined)
        first = ir.Constant(ir.VectorType(ir.IntType(32), lanes.count), None)

        def broadcast(value: Any, kind: Any) -> Any:
            if isinstance(kind, Lanes):
                return value
            scalar = context.cast(builder, value, kind, lanes.dtype)
            first_lane = builder.insert_element(blank, scalar, ir.IntType(32)(0))
            return builder.shuffle_vector(first_lane, blank, first)

        return operation(builder, *map(broadcast, args, operands))

    return lanes(*operands), emit


def _binary(operation: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, a, b: _lanewise(operation, (a, b)))


def _define(symbol: Any, instruction: str) -> None:
    apply = _binary(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))

    @overload(symbol)
    def _(a, b):  # type: ignore[no-untyped-def]  # Numba wants both signatures identical.
        if isinstance(a, Lanes) or isinstance(b, Lanes):
            return lambda a, b: apply(a, b)
        return None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


def _if_greater(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)


filled = _binary(lambda _builder, _like, value: value)
maximum = _binary(lambda builder, a, b: _if_greater(builder, a, b, a, b))
minimum = _binary(lambda builder, a, b: _if_greater(builder, b, a, a, b))


@intrinsic
def if_greater(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return _lanewise(_if_greater, (a, b, then, otherwise))


@intrinsic
def exp2(_: Any, power: Any) -> Any:
    """2 ** power to the last digit or two, for powers that stay clear of under- and overflow."""
    bits = power.dtype.bitwidth
    mantissa, bias, degree = (23, 127, 6) if bits == 32 else (52, 1023, 12)

    def operation(builder: Any, x: Any) -> Any:
        def constant(value: float, kind: Any = x.type) -> Any:
            return ir.Constant(kind, [kind.element(value)] * power.count)

        # Adding this rounds x to a whole number, and leaves its biased exponent in the low bits.
        magic = constant(1.5 * 2.0**mantissa + bias)
        rounded = builder.fadd(x, magic)
        fraction = builder.fsub(x, builder.fsub(rounded, magic))
        terms = [constant(math.log(2) ** k / math.factorial(k)) for k in range(degree + 1)]
        series = terms.pop()
        for term in reversed(terms):
            product = builder.fmul(series, fraction, flags=["contract"])
            series = builder.fadd(product, term, flags=["contract"])
        whole = ir.VectorType(ir.IntType(bits), power.count)
        scale = builder.shl(builder.bitcast(rounded, whole), constant(mantissa, whole))
        return builder.fmul(series, builder.bitcast(scale, x.type))

    return _lanewise(operation, (power,))


@compiled
def aligned_zeros(size: int, like: np.ndarray) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    spare = np.zeros(size + 16, like.dtype)
    start = (64 - np.int64(spare.ctypes.data % 64)) % 64 // like.itemsize
    return spare[start : start + size]
