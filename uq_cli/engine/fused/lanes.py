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
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model, type_callable

WIDTH = 8

# What compiled functions handle. Python never sees them.
Lanes: TypeAlias = Any
Row: TypeAlias = Any  # A pointer to several `Lanes`.

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
_DOUBLES, _BITS = ir.VectorType(ir.DoubleType(), WIDTH), ir.VectorType(_INT64, WIDTH)
_INDICES, _FLAGS = ir.VectorType(_INT32, WIDTH), ir.VectorType(ir.IntType(1), WIDTH)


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


def _instruction(gives: Any) -> Callable[[Callable[..., Any]], Any]:
    """Makes a function that emits LLVM code into one that kernels call, without its `builder`."""

    def define(emit: Callable[..., Any]) -> Any:
        class Template(AbstractTemplate):  # type: ignore[misc]
            key = emit

            def generic(self, kinds: Any, _: Any) -> Any:
                return gives(*kinds)

        @lower_builtin(emit, types.VarArg(types.Any))
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            arguments = []
            for kind, value in zip(signature.args, values, strict=True):
                if isinstance(kind, types.Array):
                    value = context.make_array(kind)(context, builder, value)
                arguments.append(None if kind == types.none else value)
            return emit(builder, *arguments)

        infer_global(emit, types.Function(Template))
        return emit

    return define


def _pack(builder: Any, values: list[Any]) -> Any:
    vector = ir.VectorType(values[0].type, WIDTH)(ir.Undefined)
    for lane, value in enumerate(values):
        vector = builder.insert_element(vector, value, _INT32(lane))
    return vector


@_instruction(_LANES)
def spread(builder: Any, x: Any) -> Any:
    """A plain number stands for itself in every lane."""
    if isinstance(x.type, ir.IntType):
        x = builder.sitofp(x, ir.DoubleType())
    return x if isinstance(x.type, ir.VectorType) else _pack(builder, [x] * WIDTH)


def _operator(functions: list[Any], takes: _Vector, gives: _Vector, emit: Any) -> None:
    def typer(a: Any, b: Any) -> _Vector | None:
        return gives if takes in (a, b) else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *(spread(builder, value) for value in values))

    for function in functions:
        type_callable(function)(lambda _: typer)
        for kinds in ((takes, takes), (takes, types.Number), (types.Number, takes)):
            lower_builtin(function, *kinds)(lower)


def _arithmetic(name: str) -> Callable[..., Any]:
    # Multiply-adds may fuse. Nothing is reordered, so sums keep their rounding and NaN its meaning.
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=["contract"])


def _comparison(sign: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(sign, a, b)


_operator([operator.add, operator.iadd], _LANES, _LANES, _arithmetic("fadd"))
_operator([operator.sub, operator.isub], _LANES, _LANES, _arithmetic("fsub"))
_operator([operator.mul], _LANES, _LANES, _arithmetic("fmul"))
_operator([operator.truediv], _LANES, _LANES, _arithmetic("fdiv"))
_operator([operator.lt], _LANES, _MASK, _comparison("<"))
_operator([operator.gt], _LANES, _MASK, _comparison(">"))
_operator([operator.eq], _LANES, _MASK, _comparison("=="))
_operator([operator.and_], _MASK, _MASK, ir.IRBuilder.and_)
_operator([operator.or_], _MASK, _MASK, ir.IRBuilder.or_)


@_instruction(_LANES)
def where(builder: Any, mask: Any, a: Any, b: Any) -> Any:
    return builder.select(mask, spread(builder, a), spread(builder, b))


@_instruction(_LANES)
def larger(builder: Any, a: Any, b: Any) -> Any:
    """`b` if either is NaN."""
    a, b = spread(builder, a), spread(builder, b)
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@_instruction(types.boolean)
def any_of(builder: Any, mask: Any) -> Any:
    return cgutils.is_true(builder, builder.bitcast(mask, ir.IntType(WIDTH)))


@_instruction(types.float64)
def pick(builder: Any, x: Any, lane: Any) -> Any:
    return builder.extract_element(x, lane)


@_instruction(_LANES)
def sqrt(builder: Any, x: Any) -> Any:
    kind, name = ir.FunctionType(_DOUBLES, [_DOUBLES]), f"llvm.sqrt.v{WIDTH}f64"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [x])


def _across(combine: Callable[..., Any]) -> Any:
    @_instruction(_LANES)
    def reduce(builder: Any, wide: Any, x: Any) -> Any:
        if wide is None:
            return x
        for distance in (4, 2, 1):
            partners = _INDICES([lane ^ distance for lane in range(WIDTH)])
            x = combine(builder, x, builder.shuffle_vector(x, x, partners))
        return x

    return reduce


total, most = _across(ir.IRBuilder.fadd), _across(larger)


@_instruction(_LANES)
def class_at(builder: Any, wide: Any, step: Any) -> Any:
    """The class that each lane holds at this step of a loop over the classes."""
    if wide is None:
        return spread(builder, step)
    first = spread(builder, builder.mul(step, _INT64(WIDTH)))
    return builder.fadd(first, _DOUBLES(list(range(WIDTH))))


def polynomial(coefficients: Iterable[float]) -> Any:
    """The polynomial with these coefficients, from the constant up."""
    terms = [_DOUBLES([float(coefficient)] * WIDTH) for coefficient in coefficients]
    add, times = _arithmetic("fadd"), _arithmetic("fmul")

    def horner(builder: Any, terms: list[Any], x: Any) -> Any:
        return functools.reduce(
            lambda sum_, a: add(builder, times(builder, sum_, x), a), terms[::-1]
        )

    @_instruction(_LANES)
    def evaluate(builder: Any, x: Any) -> Any:
        # The even and the odd terms need not wait for each other.
        halves = [horner(builder, terms[n::2], times(builder, x, x)) for n in (0, 1)]
        return horner(builder, halves, x)

    return evaluate


def _shortened(series: list[float], low: float, high: float, terms: int) -> Any:
    """A polynomial of fewer terms that is as close as a power series, from `low` to `high`."""
    chebyshev = np.polynomial.Polynomial(series).convert([low, high], np.polynomial.Chebyshev)
    return polynomial(chebyshev.truncate(terms).convert(kind=np.polynomial.Polynomial).coef)


def _address(builder: Any, array: Any, *indices: Any) -> Any:
    pointer = array.data
    for axis, index in enumerate(indices):
        stride = builder.extract_value(array.strides, axis)
        pointer = cgutils.pointer_add(builder, pointer, builder.mul(index, stride))
    return pointer


@_instruction(types.CPointer(_LANES))
def row(builder: Any, table: Any, index: Any) -> Any:
    """Row `index` of a `compiling.table`."""
    return builder.bitcast(_address(builder, table, index), _DOUBLES.as_pointer())


@_instruction(types.none)
def write(builder: Any, table: Any, index: Any, first: Any, terms: Any) -> None:
    """table[index + n, first : first + WIDTH] = terms[n], for each of a tuple of terms."""
    for n, term in enumerate(cgutils.unpack_tuple(builder, terms)):
        start = builder.gep(_address(builder, table, builder.add(index, _INT64(n))), [first])
        builder.store(term, builder.bitcast(start, _DOUBLES.as_pointer()), align=8)


@_instruction(_LANES)
def gather(builder: Any, wide: Any, values: Any, first: Any, j: Any, k: Any) -> Any:
    """values[first : first + WIDTH, j, k]. Past the end, the last row is repeated.

    If `wide`, step k of the classes at values[first, j], which must be adjacent in memory, and
    WIDTH or more. Past their end they are -inf. Either way, it prefetches for the next samples.
    """
    rows, _, classes = cgutils.unpack_tuple(builder, values.shape)
    eight = ir.VectorType(values.data.type.pointee, WIDTH)

    def address(later: Any, k: Any) -> Any:
        i = builder.add(first, later)
        i = builder.select(builder.icmp_signed("<", i, rows), i, builder.sub(rows, _INT64(1)))
        return _address(builder, values, i, j, k)

    def load(start: Any) -> Any:
        return builder.load(builder.bitcast(start, eight.as_pointer()), align=1)

    if wide is None:
        _prefetch(builder, address(builder.add(_INT64(WIDTH), builder.urem(k, _INT64(WIDTH))), k))
        vector = _pack(builder, [builder.load(address(_INT64(n), k)) for n in range(WIDTH)])
    else:
        k, last = builder.mul(k, _INT64(WIDTH)), builder.sub(classes, _INT64(WIDTH))
        _prefetch(builder, address(_INT64(1), k))
        result = cgutils.alloca_once(builder, eight)
        with builder.if_else(builder.icmp_signed(">", k, last), False) as (at_end, before_end):
            with before_end:
                builder.store(load(address(_INT64(0), k)), result)
            with at_end:  # Taken from a copy of the last eight classes, which -inf follows.
                padded = cgutils.alloca_once(builder, eight, 2)
                builder.store(load(address(_INT64(0), last)), padded)
                builder.store(eight([-math.inf] * WIDTH), builder.gep(padded, [_INT64(1)]))
                copy = builder.bitcast(padded, values.data.type)
                builder.store(load(builder.gep(copy, [builder.sub(k, last)])), result)
        vector = builder.load(result)
    return vector if eight == _DOUBLES else builder.fpext(vector, _DOUBLES)


def _prefetch(builder: Any, pointer: Any) -> None:
    """Start to read into the second-level cache. The processor is slow to foresee short rows."""
    arguments = [builder.bitcast(pointer, cgutils.voidptr_t), _INT32(0), _INT32(2), _INT32(1)]
    kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    function = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], kind)
    builder.call(function, arguments)


# Adding this to a small number rounds it to an integer, which is then the low bits of the sum.
_INTEGER = 2.0**52
_BIAS = 1023


@_instruction(_LANES)
def _as_exponent(builder: Any, x: Any) -> Any:
    """From _INTEGER + _BIAS + n to 2^n."""
    return builder.bitcast(builder.shl(builder.bitcast(x, _BITS), _BITS([52] * WIDTH)), _DOUBLES)


@_instruction(_LANES)
def _exponent_of(builder: Any, x: Any) -> Any:
    """From a number in [2^n, 2^(n + 1)) to _INTEGER + _BIAS + n."""
    bits = builder.lshr(builder.bitcast(x, _BITS), _BITS([52] * WIDTH))
    return builder.bitcast(builder.or_(bits, _BITS([(_BIAS + 52) << 52] * WIDTH)), _DOUBLES)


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
