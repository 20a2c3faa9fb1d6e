"""Eight float64 values as one number, for numba.

numba vectorises neither reductions nor `exp`. With this type the kernel reads as scalar code, and
LLVM maps each operation to the widest SIMD instructions that the processor has.

The lanes hold eight samples. If a kernel's argument `wide` is not None, they hold eight classes of
one sample instead, which keeps long rows in the cache. Then `total` and `most` finish each loop
over the classes, and leave the sample's result in every lane.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np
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
_ORDER = list(range(WIDTH))
_INDICES = ir.VectorType(ir.IntType(32), WIDTH)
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
# let Python call a function. Kernels keep the rewrites, which drop a branch whose flag is None.
LEAN = {"_nrt": False, "no_cfunc_wrapper": True, "error_model": "numpy"}
inline: Callable[[Callable[..., Any]], Callable[..., Any]] = njit(
    forceinline=True, no_cpython_wrapper=True, no_rewrites=True, **LEAN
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


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@intrinsic
def larger(_: Any, a: Any, b: Any) -> Any:
    """`b` if either is NaN."""
    return _instruction(_LANES, _larger, a, b)


@intrinsic
def any_of(_: Any, mask: Any) -> Any:
    def emit(builder: Any, mask: Any) -> Any:
        return cgutils.is_true(builder, builder.bitcast(mask, ir.IntType(WIDTH)))

    return _instruction(types.boolean, emit, mask)


@intrinsic
def pick(_: Any, x: Any, lane: Any) -> Any:
    return types.float64(x, lane), lambda _, builder, __, values: builder.extract_element(*values)


def _across(combine: Callable[..., Any]) -> Any:
    def reduce(_: Any, wide: Any, x: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            x = values[1]
            for distance in () if wide == types.none else (4, 2, 1):
                partners = _INDICES([lane ^ distance for lane in range(WIDTH)])
                x = combine(builder, x, builder.shuffle_vector(x, x, partners))
            return x

        return _LANES(wide, x), generate

    return intrinsic(reduce)


total, most = _across(ir.IRBuilder.fadd), _across(_larger)


@intrinsic
def class_at(_: Any, wide: Any, step: Any) -> Any:
    """The class that each lane holds at this step of a loop over the classes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (k,) = _operands(context, builder, [step], values[1:])
        if wide == types.none:
            return k
        return builder.fadd(builder.fmul(k, _DOUBLES([WIDTH] * WIDTH)), _DOUBLES(_ORDER))

    return _LANES(wide, step), generate


def polynomial(coefficients: Iterable[float]) -> Any:
    """The polynomial with these coefficients, from the constant up."""
    terms = [_DOUBLES([float(coefficient)] * WIDTH) for coefficient in coefficients]
    add, times = _arithmetic("fadd"), _arithmetic("fmul")

    def horner(builder: Any, terms: list[Any], x: Any) -> Any:
        return functools.reduce(
            lambda sum_, a: add(builder, times(builder, sum_, x), a), terms[::-1]
        )

    def emit(builder: Any, x: Any) -> Any:
        # The even and the odd terms need not wait for each other.
        halves = [horner(builder, terms[n::2], times(builder, x, x)) for n in (0, 1)]
        return horner(builder, halves, x)

    def evaluate(_: Any, x: Any) -> Any:
        return _instruction(_LANES, emit, x)

    return intrinsic(evaluate)


def _shortened(series: list[float], low: float, high: float, terms: int) -> Any:
    """A polynomial of fewer terms that is as close as a power series, from `low` to `high`."""
    chebyshev = np.polynomial.Polynomial(series).convert([low, high], np.polynomial.Chebyshev)
    return polynomial(chebyshev.truncate(terms).convert(kind=np.polynomial.Polynomial).coef)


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
        for n, term in enumerate(cgutils.unpack_tuple(builder, values[3])):
            number = builder.add(values[1], whole(n))
            start = _row_pointer(context, builder, table, values[0], number)
            place = cgutils.pointer_add(builder, start, builder.mul(values[2], whole(8)))
            builder.store(term, place, align=8)
        return context.get_dummy_value()

    return types.none(table, types.intp, types.intp, terms), generate


def _prefetch(builder: Any, pointer: Any) -> None:
    """Start to read into the second-level cache. The processor is slow to foresee short rows."""
    arguments = [builder.bitcast(pointer, cgutils.voidptr_t), *map(ir.IntType(32), (0, 2, 1))]
    kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    function = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], kind)
    builder.call(function, arguments)


@intrinsic
def gather(_: Any, wide: Any, values: Any, first: Any, j: Any, k: Any) -> Any:
    """values[first : first + WIDTH, j, k]. Past the end, the last row is repeated.

    If `wide`, step k of the classes at values[first, j], which must be adjacent in memory, and
    WIDTH or more. Past their end they are -inf.
    """

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        array, (first, j, k) = context.make_array(values)(context, builder, given[1]), given[2:]
        rows, _, classes = cgutils.unpack_tuple(builder, array.shape)
        down, across, along = cgutils.unpack_tuple(builder, array.strides)
        member, size = cgutils.pointer_add(builder, array.data, builder.mul(j, across)), k.type
        eight = ir.VectorType(member.type.pointee, WIDTH)

        def place(i: Any, k: Any) -> Any:
            i = builder.select(builder.icmp_signed("<", i, rows), i, builder.sub(rows, size(1)))
            start = cgutils.pointer_add(builder, member, builder.mul(i, down))
            return cgutils.pointer_add(builder, start, builder.mul(k, along))

        def load(start: Any) -> Any:
            return builder.load(builder.bitcast(start, eight.as_pointer()), align=1)

        if wide == types.none:
            later = builder.add(builder.add(first, size(WIDTH)), builder.urem(k, size(WIDTH)))
            _prefetch(builder, place(later, k))
            samples = [builder.add(first, size(lane)) for lane in range(WIDTH)]
            vector = _pack(builder, [builder.load(place(i, k)) for i in samples])
        else:
            k = builder.mul(k, size(WIDTH))
            _prefetch(builder, place(builder.add(first, size(1)), k))
            last, result = builder.sub(classes, size(WIDTH)), cgutils.alloca_once(builder, eight)
            with builder.if_else(builder.icmp_signed(">", k, last), False) as (end, full):
                with full:
                    builder.store(load(place(first, k)), result)
                with end:  # Taken from a copy of the last eight classes that -inf follows.
                    padded = cgutils.alloca_once(builder, eight, 2)
                    builder.store(load(place(first, last)), padded)
                    builder.store(eight([-math.inf] * WIDTH), builder.gep(padded, [size(1)]))
                    copy = builder.bitcast(padded, member.type)
                    builder.store(load(builder.gep(copy, [builder.sub(k, last)])), result)
            vector = builder.load(result)
        return vector if vector.type == _DOUBLES else builder.fpext(vector, _DOUBLES)

    return _LANES(wide, values, types.intp, types.intp, types.intp), generate


# Below this `exp` gives 0, so that no product of two weights is a denormal, which is slow.
LOWEST_POWER = -340.0
_expm1_over_x = _shortened([1 / math.factorial(n) for n in range(1, 16)], -0.35, 0.35, 10)
_atanh_series = _shortened([2 / n for n in range(1, 25, 2)], 0, 0.03, 7)


@inline
def rounded(x: Lanes) -> Lanes:
    """The nearest integer, for x from 0 to 1e15."""
    return (x + _INTEGER) - _INTEGER


@inline
def _power_of_two(x: Lanes) -> tuple[Lanes, Lanes]:
    """2^n and a small r, so that exp(x) = 2^n exp(r)."""
    kept = larger(LOWEST_POWER, x)
    shifted = kept * (1 / math.log(2)) + (_INTEGER + _BIAS)
    small = kept - (shifted - (_INTEGER + _BIAS)) * math.log(2)
    return where(x > LOWEST_POWER, _as_exponent(shifted), 0), small


@inline
def exp(x: Lanes) -> Lanes:
    """For x up to 700. The error is that of rounding x, and about two units in the last place."""
    scale, r = _power_of_two(x)
    return _expm1_over_x(r) * (r * scale) + scale


@inline
def expm1(x: Lanes) -> Lanes:
    scale, r = _power_of_two(x)
    return _expm1_over_x(r) * (r * scale) + (scale - 1)


@inline
def _nearest_power(x: Lanes) -> tuple[Lanes, Lanes]:
    """The n for which x / 2^n is nearest to 1, and 2^n."""
    exponent = _exponent_of(x * math.sqrt(2))
    return exponent - (_INTEGER + _BIAS), _as_exponent(exponent)


@inline
def _log_of_parts(n: Lanes, s: Lanes) -> Lanes:
    """log(2^n (1 + s) / (1 - s)), for a small s."""
    return s * _atanh_series(s * s) + n * math.log(2)


@inline
def log(x: Lanes) -> Lanes:
    """For x from 1e-300 to 1e300."""
    n, power = _nearest_power(x)
    return _log_of_parts(n, (x - power) / (x + power))


@inline
def log1p(x: Lanes) -> Lanes:
    n, power = _nearest_power(1 + x)
    return _log_of_parts(n, (x + (1 - power)) / (x + (1 + power)))
