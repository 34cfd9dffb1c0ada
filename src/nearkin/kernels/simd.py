"""SIMD intrinsics for vectors of eight floats, and a few other machine operations.

A `Vector` has float64 lanes, unless it comes from `narrow` or `load_singles`. It has +, -, *, / and
`abs`. Each lane is rounded as IEEE 754 specifies, with nothing fused or reordered, so results are
the same on every CPU however LLVM splits the vector.
"""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

VECTOR_WIDTH = 8
STACK_BUFFER_LENGTH = 2048
# Adding this to a float64 below 2^51 rounds it to an integer, which is then in its low bits.
ROUNDING_MAGIC = 1.5 * 2.0**52
Vector = Any

I8, I16, I32, I64 = (ir.IntType(width) for width in (8, 16, 32, 64))
F32, F64 = ir.FloatType(), ir.DoubleType()
_LLVM_VECTOR, _LLVM_SINGLES = ir.VectorType(F64, VECTOR_WIDTH), ir.VectorType(F32, VECTOR_WIDTH)


class _VectorType(types.Type):
    def __init__(self, name: str, llvm_type: Any) -> None:
        super().__init__(name)
        self.llvm_type = llvm_type


_VECTOR, _SINGLES = _VectorType("Vector", _LLVM_VECTOR), _VectorType("Singles", _LLVM_SINGLES)
register_model(_VectorType)(
    lambda manager, type_: models.PrimitiveModel(manager, type_, type_.llvm_type)
)


def pad_to_vector(column_count: int) -> int:
    """Round `column_count` up to a multiple of `VECTOR_WIDTH`."""
    return -(-column_count // VECTOR_WIDTH) * VECTOR_WIDTH


def emit_call(builder: Any, name: str, return_type: Any, *arguments: Any) -> Any:
    """Emit a call to the LLVM intrinsic `name`."""
    type_ = ir.FunctionType(return_type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, type_, name), arguments)


def emit_shuffle(builder: Any, vector: Any, lanes: Any, other: Any = None) -> Any:
    """Emit the given `lanes` of the concatenation of `vector` and `other`."""
    mask = ir.Constant(ir.VectorType(I32, len(lanes)), list(lanes))
    return builder.shuffle_vector(vector, vector if other is None else other, mask)


def emit_splat(builder: Any, value: Any, count: int = VECTOR_WIDTH) -> Any:
    """Emit a vector of `count` copies of `value`."""
    zero = ir.Constant(ir.VectorType(value.type, count), None)
    return emit_shuffle(builder, builder.insert_element(zero, value, I32(0)), [0] * count)


def emit_address(builder: Any, base: Any, index: Any, element_type: Any) -> Any:
    """Emit an opaque pointer to element `index` of the array of `element_type` at `base`."""
    address = builder.gep(base, [index], source_etype=element_type)
    address.type = ir.PointerType()  # llvmlite copies the type of `base`, which Numba still types.
    return address


def emit_barrier(builder: Any) -> None:
    """Make LLVM reload after this point, instead of keeping values in registers. It is no code."""
    builder.fence("seq_cst", "singlethread")


@contextmanager
def emit_loop(builder: Any, start: Any, stop: Any, stride: Any = 1) -> Iterator[Any]:
    """Emit a loop that runs at least once, and that LLVM does not transform.

    Where accumulators fill the registers, unrolling or hoisting loads would spill them.
    """
    before, body = builder.block, builder.append_basic_block()
    builder.branch(body)
    builder.position_at_end(body)
    index = builder.phi(I64)
    emit_barrier(builder)
    yield index
    next_index, after = (
        builder.add(index, I64(stride) if isinstance(stride, int) else stride),
        builder.append_basic_block(),
    )
    index.add_incoming(start, before)
    index.add_incoming(next_index, builder.block)
    hint = ir.MDValue(builder.module, [], name=str(len(builder.module.metadata)))
    hint.operands = (hint, builder.module.add_metadata(["llvm.loop.unroll.disable"]))
    builder.cbranch(builder.icmp_signed("<", next_index, stop), body, after).set_metadata(
        "llvm.loop", hint
    )
    builder.position_at_end(after)


def llvm_intrinsic(result_type: Any) -> Callable[[Callable[..., Any]], Any]:
    """Turn `emit(builder, *values)` into a function that kernels can call.

    An array is passed as a pointer to its first element, and any integer as 64 bits. `result_type`
    is a Numba type, or None for the type of the first argument.
    """

    def decorate(emit: Callable[..., Any]) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            operands = []
            for value_type, value in zip(signature.args, values, strict=True):
                if isinstance(value_type, types.Array):
                    value = context.make_array(value_type)(context, builder, value).data
                elif isinstance(value_type, types.Integer):
                    value = context.cast(builder, value, value_type, types.int64)
                operands.append(value)
            value = emit(builder, *operands)
            if isinstance(value, tuple):
                return context.make_tuple(builder, signature.return_type, value)
            return context.get_dummy_value() if value is None else value

        def infer_type(_: Any, *arguments: Any) -> Any:
            def lower_varargs(context: Any, builder: Any, signature: Any, values: Any) -> Any:
                unpacked = signature.return_type(*signature.args[0])
                return lower(context, builder, unpacked, cgutils.unpack_tuple(builder, values[0]))

            first = arguments[0] if arguments else None
            type_: Any = result_type or (types.int64 if isinstance(first, types.Integer) else first)
            return type_(types.StarArgTuple.from_types(arguments)), lower_varargs

        infer_type.__name__, infer_type.__doc__ = emit.__name__, emit.__doc__
        return intrinsic(infer_type)

    return decorate


def _emit_math(builder: Any, name: str, *values: Any) -> Any:
    bits = 32 if values[0].type == _LLVM_SINGLES else 64
    suffix = "f64" if values[0].type == F64 else f"v{VECTOR_WIDTH}f{bits}"
    return emit_call(builder, f"llvm.{name}.{suffix}", values[0].type, *values)


def _define_operator(symbol: Any, instruction: str) -> None:
    type_callable(symbol)(
        lambda _: lambda a, b: a if a == b and isinstance(a, _VectorType) else None
    )
    lower_builtin(symbol, _VectorType, _VectorType)(
        lambda _, builder, __, args: getattr(builder, instruction)(*args)
    )


_define_operator(operator.add, "fadd")
_define_operator(operator.iadd, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.imul, "fmul")
_define_operator(operator.truediv, "fdiv")
type_callable(abs)(lambda _: lambda a: a if isinstance(a, _VectorType) else None)
lower_builtin(abs, _VectorType)(lambda _, builder, __, args: _emit_math(builder, "fabs", *args))


@llvm_intrinsic(_VECTOR)
def splat(builder: Any, value: Any) -> Any:
    """Return a vector with the float `value` in every lane."""
    return emit_splat(builder, value)


@llvm_intrinsic(_VECTOR)
def load(builder: Any, floats: Any, index: Any) -> Any:
    """Return `floats[index:index + 8]`. `floats` may also point to float32 or uint8."""
    element = getattr(floats.type, "pointee", None)
    if element == F32:
        return builder.fpext(_emit_load_singles(builder, floats, index), _LLVM_VECTOR)
    if element == I8:
        address, type_ = emit_address(builder, floats, index, I8), ir.VectorType(I8, VECTOR_WIDTH)
        return builder.uitofp(builder.load(address, align=1, typ=type_), _LLVM_VECTOR)
    return builder.load(emit_address(builder, floats, index, F64), align=8, typ=_LLVM_VECTOR)


@llvm_intrinsic(_VECTOR)
def keep_first_lanes(builder: Any, vector: Any, count: Any) -> Any:
    """Set all but the first `count` lanes to 0."""
    lanes = ir.VectorType(I64, VECTOR_WIDTH)(list(range(VECTOR_WIDTH)))
    is_kept = builder.icmp_signed("<", lanes, emit_splat(builder, count))
    return builder.select(is_kept, vector, _LLVM_VECTOR(None))


def _emit_load_singles(builder: Any, singles: Any, index: Any) -> Any:
    return builder.load(emit_address(builder, singles, index, F32), align=4, typ=_LLVM_SINGLES)


@llvm_intrinsic(_SINGLES)
def load_singles(builder: Any, singles: Any, index: Any) -> Any:
    """Return `singles[index:index + 8]` as float32 lanes."""
    return _emit_load_singles(builder, singles, index)


@llvm_intrinsic(_SINGLES)
def narrow(builder: Any, vector: Any) -> Any:
    """Round each lane to float32."""
    return builder.fptrunc(vector, _LLVM_SINGLES)


@llvm_intrinsic(_VECTOR)
def widen(builder: Any, vector: Any) -> Any:
    """Convert float32 lanes to float64."""
    return builder.fpext(vector, _LLVM_VECTOR)


@llvm_intrinsic(types.none)
def store(builder: Any, floats: Any, index: Any, vector: Any) -> None:
    """Set `floats[index:index + 8]`. The array has the type of the lanes."""
    builder.store(vector, emit_address(builder, floats, index, vector.type.element), align=4)


def _emit_store_integers(builder: Any, words: Any, index: Any, vector: Any, type_: Any) -> None:
    integers = builder.fptosi(vector, ir.VectorType(I32, VECTOR_WIDTH))
    packed = builder.trunc(integers, ir.VectorType(type_, VECTOR_WIDTH))
    builder.store(packed, emit_address(builder, words, index, I32), align=4)


@llvm_intrinsic(types.none)
def store_bytes(builder: Any, words: Any, index: Any, vector: Any) -> None:
    """Truncate eight integral values to bytes, and write them over `words[index:index + 2]`."""
    _emit_store_integers(builder, words, index, vector, I8)


@llvm_intrinsic(types.none)
def store_int16s(builder: Any, words: Any, index: Any, vector: Any) -> None:
    """Truncate eight integral values to 16 bits, and write them over `words[index:index + 4]`."""
    _emit_store_integers(builder, words, index, vector, I16)


def _emit_select(builder: Any, predicate: str, a: Any, b: Any) -> Any:
    compare = builder.icmp_signed if a.type == I64 else builder.fcmp_ordered
    return builder.select(compare(predicate, a, b), a, b)


@llvm_intrinsic(None)
def maximum(builder: Any, a: Any, b: Any) -> Any:
    """Return the larger of two scalars or vectors of one type; `b` if either is NaN.

    Unlike `max`, it adds no compile time.
    """
    return _emit_select(builder, ">", a, b)


@llvm_intrinsic(None)
def minimum(builder: Any, a: Any, b: Any) -> Any:
    """Return the smaller of two scalars or vectors of one type; `b` if either is NaN."""
    return _emit_select(builder, "<", a, b)


def _emit_without_nan(builder: Any, name: str, a: Any, b: Any) -> Any:
    result = _emit_math(builder, name, a, b)
    result.fastmath.add("nnan")
    return result


@llvm_intrinsic(None)
def minimum_no_nan(builder: Any, a: Any, b: Any) -> Any:
    """Return the elementwise minimum of vectors that contain no NaN.

    If `minimum` is stored over one of its arguments, LLVM masks the store, which is slow on AMD.
    """
    return _emit_without_nan(builder, "minnum", a, b)


@llvm_intrinsic(None)
def maximum_no_nan(builder: Any, a: Any, b: Any) -> Any:
    """Do as `minimum_no_nan`, for the maximum."""
    return _emit_without_nan(builder, "maxnum", a, b)


@llvm_intrinsic(_VECTOR)
def select_less(builder: Any, a: Any, b: Any, if_less: Any, otherwise: Any) -> Any:
    """Return the lanes of `if_less` where `a < b`, and elsewhere those of `otherwise`."""
    return builder.select(builder.fcmp_ordered("<", a, b), if_less, otherwise)


@llvm_intrinsic(None)
def square_root(builder: Any, vector: Any) -> Any:
    """Return the square root of each lane."""
    return _emit_math(builder, "sqrt", vector)


@llvm_intrinsic(_VECTOR)
def clip(builder: Any, vector: Any, low: Any, high: Any) -> Any:
    """Clip each lane to the floats `low` and `high`. NaN becomes `low`."""
    raised = _emit_select(builder, ">", vector, emit_splat(builder, low))
    return _emit_select(builder, "<", raised, emit_splat(builder, high))


@llvm_intrinsic(_VECTOR)
def round_to_integer(builder: Any, vector: Any) -> Any:
    """Round lanes below 2^51 in magnitude. Not every CPU has an instruction for it."""
    magic = emit_splat(builder, F64(ROUNDING_MAGIC))
    return builder.fsub(builder.fadd(vector, magic), magic)


@llvm_intrinsic(types.int64)
def truncate_to_int(builder: Any, value: Any) -> Any:
    """Truncate a float that fits in int64. Unlike `int`, it adds no compile time."""
    return builder.fptosi(value, I64)


@llvm_intrinsic(None)
def add_square(builder: Any, sums: Any, vector: Any) -> Any:
    """Return `sums + vector * vector`, fused if the CPU has FMA. So use it only for bounds."""
    return _emit_math(builder, "fmuladd", vector, vector, sums)


@llvm_intrinsic(None)
def compare_not_equal(builder: Any, a: Any, b: Any) -> Any:
    """Return 1 where two floats or vectors differ, and 0 elsewhere."""
    return builder.select(builder.fcmp_ordered("!=", a, b), a.type(1.0), a.type(0.0))


@llvm_intrinsic(None)
def power(builder: Any, base: Any, exponent: Any) -> Any:
    """Raise a float or a vector to the float `exponent`."""
    exponent = exponent if base.type == F64 else emit_splat(builder, exponent)
    return _emit_math(builder, "pow", base, exponent)


def _combine_pairs(builder: Any, vector: Any, combine: Any) -> Any:
    count = vector.type.count
    return combine(*(emit_shuffle(builder, vector, range(first, count, 2)) for first in (0, 1)))


@llvm_intrinsic(types.float64)
def reduce_sum(builder: Any, vector: Any) -> Any:
    """Sum the lanes, as ((0 + 1) + (2 + 3)) + ((4 + 5) + (6 + 7))."""
    while vector.type.count > 1:
        vector = _combine_pairs(builder, vector, builder.fadd)
    return builder.extract_element(vector, I32(0))


@llvm_intrinsic(types.float64)
def add_last_lanes(builder: Any, total: Any, vector: Any, count: Any) -> Any:
    """Add the last `count` lanes to `total`, in order. `count` is from 1 to 7."""
    result = cgutils.alloca_once_value(builder, total)
    blocks = [builder.append_basic_block() for _ in range(VECTOR_WIDTH)]
    switch = builder.switch(count, blocks[-2])
    for lane, (block, successor) in enumerate(pairwise(blocks), 1):
        switch.add_case(I64(VECTOR_WIDTH - lane), block)
        builder.position_at_end(block)
        term = builder.extract_element(vector, I32(lane))
        builder.store(builder.fadd(builder.load(result), term), result)
        builder.branch(successor)
    builder.position_at_end(blocks[-1])
    return builder.load(result)


def _fold_halves(builder: Any, vector: Any, combine: Any, count: int) -> Any:
    while vector.type.count > count:
        half = vector.type.count // 2
        vector = combine(*(emit_shuffle(builder, vector, range(i, i + half)) for i in (0, half)))
    return vector


@llvm_intrinsic(types.float64)
def reduce_sum_fast(builder: Any, vector: Any) -> Any:
    """Sum the lanes in the order that needs the fewest shuffles."""
    return builder.extract_element(_fold_halves(builder, vector, builder.fadd, 1), I32(0))


@llvm_intrinsic(types.float64)
def reduce_max(builder: Any, vector: Any) -> Any:
    """Return the largest lane."""
    folded = _fold_halves(builder, vector, lambda a, b: _emit_select(builder, ">", a, b), 1)
    return builder.extract_element(folded, I32(0))


@llvm_intrinsic(types.none)
def prefetch(builder: Any, array: Any, byte_offset: Any) -> None:
    """Start loading the data of `array` at `byte_offset` into the cache."""
    address = emit_address(builder, array, byte_offset, I8)
    emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(3), I32(1))


@llvm_intrinsic(types.UniTuple(types.int64, 2))
def pop_lowest_bit(builder: Any, mask: Any) -> Any:
    """Return the position of the lowest set bit, and `mask` with that bit cleared."""
    return builder.cttz(mask, cgutils.false_bit), builder.and_(mask, builder.sub(mask, I64(1)))


@llvm_intrinsic(types.int64)
def count_bits(builder: Any, mask: Any) -> Any:
    """Count the set bits."""
    return builder.ctpop(mask)


@llvm_intrinsic(types.CPointer(types.int64))
def allocate_stack(builder: Any) -> Any:
    """Allocate 256 int64 values in the calling function's stack frame."""
    return cgutils.alloca_once(builder, I64, size=256)


@llvm_intrinsic(types.CPointer(types.int64))
def allocate_ints(builder: Any) -> Any:
    """Allocate `STACK_BUFFER_LENGTH` int64 values in the calling function's stack frame."""
    return cgutils.alloca_once(builder, I64, size=STACK_BUFFER_LENGTH)


@llvm_intrinsic(types.CPointer(types.float64))
def allocate_floats(builder: Any) -> Any:
    """Allocate `STACK_BUFFER_LENGTH` float64 values in the calling function's stack frame."""
    return cgutils.alloca_once(builder, F64, size=STACK_BUFFER_LENGTH)


@llvm_intrinsic(types.int64)
def less_mask(builder: Any, a: Any, b: Any) -> Any:
    """Return a bit mask of the lanes in which `a < b`."""
    flags = builder.fcmp_ordered("<", a, b)
    return builder.zext(builder.bitcast(flags, ir.IntType(VECTOR_WIDTH)), I64)


@llvm_intrinsic(_VECTOR)
def shift_lanes(builder: Any, previous: Any, vector: Any) -> Any:
    """Return the last lane of `previous`, followed by all but the last lane of `vector`."""
    return emit_shuffle(builder, previous, range(VECTOR_WIDTH - 1, 2 * VECTOR_WIDTH - 1), vector)


@llvm_intrinsic(_VECTOR)
def pack_index(builder: Any, vector: Any, mask: Any, first: Any) -> Any:
    """Replace the `mask` bits of lane i with the index `first + i`."""
    int64s = ir.VectorType(I64, VECTOR_WIDTH)
    high = builder.and_(builder.bitcast(vector, int64s), emit_splat(builder, builder.not_(mask)))
    indices = builder.add(emit_splat(builder, first), int64s(list(range(VECTOR_WIDTH))))
    return builder.bitcast(builder.or_(high, indices), _LLVM_VECTOR)


@llvm_intrinsic(types.int64)
def unpack_index(builder: Any, value: Any, mask: Any) -> Any:
    """Return the `mask` bits of the float `value`."""
    return builder.and_(builder.bitcast(value, I64), mask)


@llvm_intrinsic(_VECTOR)
def hash_to_byte(builder: Any, vector: Any) -> Any:
    """Hash the bits of each lane to an integer from 0 to 255."""
    int64s, int32s = ir.VectorType(I64, VECTOR_WIDTH), ir.VectorType(I32, VECTOR_WIDTH)
    bits = builder.bitcast(vector, int64s)
    bits = builder.xor(bits, builder.lshr(bits, emit_splat(builder, I64(32))))
    mixed = builder.mul(builder.trunc(bits, int32s), emit_splat(builder, I32(0x2545F491)))
    return builder.sitofp(builder.lshr(mixed, emit_splat(builder, I32(24))), _LLVM_VECTOR)
