"""Eight float64 values as one number, for numba.

numba vectorises neither reductions nor `exp`. With this type the kernel reads as scalar code, and
LLVM maps each operation to the widest SIMD instructions that the processor has.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

WIDTH = 8

# What compiled functions handle. Python never sees them.
Lanes: TypeAlias = Any
Row: TypeAlias = Any  # A pointer to several `Lanes`.

_DOUBLES = ir.VectorType(ir.DoubleType(), WIDTH)
_BITS = ir.VectorType(ir.IntType(64), WIDTH)
_FLAGS = ir.VectorType(ir.IntType(1), WIDTH)


class _Vector(types.Type):  # type: ignore[misc]
    def __init__(self, name: str) -> None:
        super().__init__(name)


_LANES, _MASK = _Vector("lanes"), _Vector("mask")
register_model(_Vector)(
    lambda manager, kind: models.PrimitiveModel(
        manager, kind, _DOUBLES if kind == _LANES else _FLAGS
    )
)

# Compiling is quicker without numba's reference counts, its array rewrites, and the wrappers that
# let Python call a function.
LEAN = {"_nrt": False, "no_rewrites": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
inline: Callable[[Callable[..., Any]], Callable[..., Any]] = njit(
    forceinline=True, no_cpython_wrapper=True, **LEAN
)


def _pack(builder: Any, values: list[Any]) -> Any:
    vector = ir.VectorType(values[0].type, WIDTH)(ir.Undefined)
    for lane, value in enumerate(values):
        vector = builder.insert_element(vector, value, ir.IntType(32)(lane))
    return vector


def _operands(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    """A plain number stands for itself in every lane."""
    return [
        value
        if isinstance(kind, _Vector)
        else _pack(builder, [context.cast(builder, value, kind, types.float64)] * WIDTH)
        for kind, value in zip(kinds, values, strict=True)
    ]


def _define(functions: list[Any], takes: _Vector, gives: _Vector, emit: Callable[..., Any]) -> None:
    def typer(a: Any, b: Any) -> _Vector | None:
        return gives if takes in (a, b) else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *_operands(context, builder, signature.args, values))

    for function in functions:
        type_callable(function)(lambda _: typer)
        for kinds in ((takes, takes), (takes, types.Number), (types.Number, takes)):
            lower_builtin(function, *kinds)(lower)


def _arithmetic(name: str) -> Callable[..., Any]:
    # Multiply-adds may fuse. Nothing is reordered, so sums keep their rounding and NaN its meaning.
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=["contract"])


def _comparison(sign: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(sign, a, b)


_define([operator.add, operator.iadd], _LANES, _LANES, _arithmetic("fadd"))
_define([operator.sub, operator.isub], _LANES, _LANES, _arithmetic("fsub"))
_define([operator.mul], _LANES, _LANES, _arithmetic("fmul"))
_define([operator.truediv], _LANES, _LANES, _arithmetic("fdiv"))
_define([operator.lt], _LANES, _MASK, _comparison("<"))
_define([operator.gt], _LANES, _MASK, _comparison(">"))
_define([operator.eq], _LANES, _MASK, _comparison("=="))
_define([operator.and_], _MASK, _MASK, ir.IRBuilder.and_)
_define([operator.or_], _MASK, _MASK, ir.IRBuilder.or_)


def _instruction(gives: Any, emit: Callable[..., Any], *kinds: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *_operands(context, builder, signature.args, values))

    return gives(*kinds), generate


@intrinsic
def spread(_: Any, number: Any) -> Any:
    return _instruction(_LANES, lambda builder, x: x, number)


@intrinsic
def where(_: Any, mask: Any, a: Any, b: Any) -> Any:
    return _instruction(_LANES, ir.IRBuilder.select, mask, a, b)


@intrinsic
def larger(_: Any, a: Any, b: Any) -> Any:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", a, b), a, b)

    return _instruction(_LANES, emit, a, b)


@intrinsic
def add_lanes(_: Any, x: Any) -> Any:
    """The sum of the eight values."""

    def emit(builder: Any, x: Any) -> Any:
        values = (builder.extract_element(x, ir.IntType(32)(lane)) for lane in range(WIDTH))
        return functools.reduce(builder.fadd, values)

    return _instruction(types.float64, emit, x)


def polynomial(coefficients: Sequence[float]) -> Any:
    """The polynomial with these coefficients, from the highest power down."""

    def emit(builder: Any, x: Any) -> Any:
        total, *others = (_DOUBLES([coefficient] * WIDTH) for coefficient in coefficients)
        for other in others:
            total = _arithmetic("fadd")(builder, _arithmetic("fmul")(builder, total, x), other)
        return total

    def evaluate(_: Any, x: Any) -> Any:
        return _instruction(_LANES, emit, x)

    return intrinsic(evaluate)


@intrinsic
def sqrt(_: Any, x: Any) -> Any:
    def emit(builder: Any, x: Any) -> Any:
        kind, name = ir.FunctionType(_DOUBLES, [_DOUBLES]), f"llvm.sqrt.v{WIDTH}f64"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [x])

    return _instruction(_LANES, emit, x)


# Adding this to a small number rounds it to an integer, which is then the low bits of the sum.
_INTEGER = 2.0**52
_BIAS = 1023


@intrinsic
def _as_exponent(_: Any, x: Any) -> Any:
    """From _INTEGER + _BIAS + n to 2^n."""

    def emit(builder: Any, x: Any) -> Any:
        return builder.bitcast(
            builder.shl(builder.bitcast(x, _BITS), _BITS([52] * WIDTH)), _DOUBLES
        )

    return _instruction(_LANES, emit, x)


@intrinsic
def _exponent_of(_: Any, x: Any) -> Any:
    """From a number in [2^n, 2^(n + 1)) to _INTEGER + _BIAS + n."""

    def emit(builder: Any, x: Any) -> Any:
        bits = builder.lshr(builder.bitcast(x, _BITS), _BITS([52] * WIDTH))
        return builder.bitcast(builder.or_(bits, _BITS([(_BIAS + 52) << 52] * WIDTH)), _DOUBLES)

    return _instruction(_LANES, emit, x)


def _row_pointer(context: Any, builder: Any, kind: Any, table: Any, index: Any) -> Any:
    array = context.make_array(kind)(context, builder, table)
    offset = builder.mul(index, builder.extract_value(array.strides, 0))
    return cgutils.pointer_add(builder, array.data, offset, _DOUBLES.as_pointer())


@intrinsic
def row(_: Any, table: Any, index: Any) -> Any:
    """Row `index` of a `compiling.table`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _row_pointer(context, builder, table, *values)

    return types.CPointer(_LANES)(table, types.intp), generate


@intrinsic
def write(_: Any, table: Any, index: Any, first: Any, terms: Any) -> Any:
    """table[index + n, first : first + WIDTH] = terms[n], for each of a tuple of terms."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        whole = values[1].type
        column = builder.udiv(values[2], whole(WIDTH))
        for n, term in enumerate(cgutils.unpack_tuple(builder, values[3])):
            start = _row_pointer(
                context, builder, table, values[0], builder.add(values[1], whole(n))
            )
            builder.store(term, builder.gep(start, [column]))
        return context.get_dummy_value()

    return types.none(table, types.intp, types.intp, terms), generate


@intrinsic
def gather(_: Any, values: Any, first: Any, j: Any, k: Any) -> Any:
    """values[first : first + WIDTH, j, k]. Past the end, the last row is repeated."""

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        array = context.make_array(values)(context, builder, given[0])
        rows, size = builder.extract_value(array.shape, 0), given[1].type
        down, across, along = cgutils.unpack_tuple(builder, array.strides)
        within = builder.add(builder.mul(given[2], across), builder.mul(given[3], along))
        loaded = []
        for lane in range(WIDTH):
            i = builder.add(given[1], size(lane))
            i = builder.select(builder.icmp_signed("<", i, rows), i, builder.sub(rows, size(1)))
            start = cgutils.pointer_add(builder, array.data, builder.mul(i, down))
            loaded.append(builder.load(cgutils.pointer_add(builder, start, within), align=1))
        vector = _pack(builder, loaded)
        return vector if vector.type == _DOUBLES else builder.fpext(vector, _DOUBLES)

    return _LANES(values, types.intp, types.intp, types.intp), generate


# Below this `exp` gives 0, so that no product of two weights is a denormal, which is slow.
LOWEST_POWER = -340.0
_LN2_HIGH = 0.693359375  # Few enough bits for its multiples to be exact.
_LN2_LOW = -2.1219444005469057e-4
_expm1_over_x = polynomial([1 / math.factorial(n) for n in range(12, 0, -1)])
_atanh_series = polynomial([2 / n for n in range(21, 0, -2)])


@inline
def _power_of_two(x: Lanes) -> tuple[Lanes, Lanes]:
    """2^n and a small r, so that exp(x) = 2^n exp(r)."""
    shifted = x * (1 / math.log(2)) + (_INTEGER + _BIAS)
    n = shifted - (_INTEGER + _BIAS)
    kept = x > LOWEST_POWER
    return where(kept, _as_exponent(shifted), 0), where(kept, (x - n * _LN2_HIGH) - n * _LN2_LOW, 0)


@inline
def exp(x: Lanes) -> Lanes:
    """For x up to 700, to about two units in the last place."""
    scale, small = _power_of_two(x)
    return (_expm1_over_x(small) * small + 1) * scale


@inline
def expm1(x: Lanes) -> Lanes:
    scale, small = _power_of_two(x)
    return _expm1_over_x(small) * small * scale + (scale - 1)


@inline
def log(x: Lanes) -> Lanes:
    """For x from 1e-300 to 1e300."""
    n = _exponent_of(x * math.sqrt(2)) - (_INTEGER + _BIAS)
    near_one = x * _as_exponent((_INTEGER + _BIAS) - n)
    s = (near_one - 1) / (near_one + 1)
    return n * math.log(2) + s * _atanh_series(s * s)


@inline
def log1p(x: Lanes) -> Lanes:
    rounded = 1 + x
    return log(rounded) + (x - (rounded - 1)) / rounded
