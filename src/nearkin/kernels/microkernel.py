"""The microkernel of the quantized scan: a few queries against a panel of rows, in registers.

Codes are read in steps of 4 bytes, or 8 for `BYTE_DIFFERENCES`. A panel holds a few registers of
rows, interleaved: the first step of each row, then the second, and so on. A tile holds six queries
in the same layout, followed by their initial accumulators. A row's score for a query is a float32
that grows with their distance. With `scale` and `norm` the row's terms, and GAIN and BIAS the
query's:

    products:           norm - scale * (GAIN * (sum of row code * query code) + BIAS)
    differences:        (sum of |row code - query code|) + |scale - GAIN|
    maximum difference: largest |row byte - query byte|
    unequal counts:     the number of bytes, or bits, that differ

With 16-bit accumulators, byte products are summed over a column block before they are widened. The
sums may wrap around on the way; the quantizer ensures that they end within range. Below, `b` is the
IR builder, `q` a query of the tile and `r` a register of the panel.
"""

from functools import partial, reduce
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from nearkin.kernels.bounding_norm import L1_NORM
from nearkin.kernels.cpu import PATH
from nearkin.kernels.simd import (
    F32,
    I8,
    I16,
    I32,
    I64,
    emit_address,
    emit_barrier,
    emit_call,
    emit_loop,
    emit_shuffle,
    emit_splat,
    llvm_intrinsic,
)

# The kinds of score. Code relies on their order: products, then differences, then counts.
BYTE_PRODUCTS, INT16_PRODUCTS, BYTE_DIFFERENCES, INT16_DIFFERENCES = range(4)
MAX_DIFFERENCE, UNEQUAL_BYTE_COUNT, UNEQUAL_BIT_COUNT = range(4, 7)

TILE_QUERIES = 6
# The offsets of a tile's float32 terms, each of which has one value per query. A row is a hit if
# its score is at most THRESHOLD. In a self-join, it also is if score - row limit <= JOIN_THRESHOLD.
THRESHOLD, GAIN, BIAS, JOIN_THRESHOLD, TERM_COUNT = range(0, 5 * TILE_QUERIES, TILE_QUERIES)
# Columns per block. Larger blocks widen less often, but leave fewer quantization levels.
BLOCK_COLUMNS = 64
# Up to this many columns form a single block, whose sums stay in registers.
MAX_SINGLE_BLOCK_COLUMNS = 128
# int32 words in one step of a panel.
PANEL_WORDS = PATH.register_count * PATH.register_bytes // 4
# Bits are counted by a population count instruction, or else by a table lookup per nibble.
BITS_PER_BYTE = 4 if PATH.table_lookup else 8
# A hit is two words: a bit mask of rows, and (offset of the first << LANE_BITS) + query lane.
LANE_BITS = 3
# What a scan writes: all scores; the hits and their scores; or the same for a self-join.
WRITE_SCORES, FIND_HITS, FIND_JOIN_HITS = range(3)

_BYTES, _INT16S, _INT32S, _INT64S = (
    ir.VectorType(kind, PATH.register_bytes * 8 // kind.width) for kind in (I8, I16, I32, I64)
)
_SINGLES = ir.VectorType(F32, _INT32S.count)


def _sum_adjacent(b: Any, vector: Any, run: int) -> Any:
    """Sum each group of `run` adjacent lanes."""
    count = vector.type.count
    return reduce(b.add, (emit_shuffle(b, vector, range(i, count, run)) for i in range(run)))


def _dot_bytes(b: Any, sums: Any, row: Any, query: Any) -> Any:
    """Add the products of the row's bytes and the query's signed bytes to `sums`."""
    if not PATH.dot:
        wide = ir.VectorType(sums.type.element, _BYTES.count)
        extend = b.sext if PATH.has_signed_rows else b.zext
        products = b.mul(extend(row, wide), b.sext(query, wide))
        return b.add(sums, _sum_adjacent(b, products, _BYTES.count // sums.type.count))
    if PATH.has_int16_sums:
        return b.add(sums, emit_call(b, PATH.dot, _INT16S, row, query))
    return emit_call(b, PATH.dot, _INT32S, sums, row, query)


def _call_on_bytes(b: Any, intrinsic: str, *vectors: Any) -> Any:
    return emit_call(b, f"llvm.{intrinsic}.v{_BYTES.count}i8", _BYTES, *vectors)


def _subtract_abs(b: Any, row: Any, query: Any) -> Any:
    return b.sub(_call_on_bytes(b, "umax", row, query), _call_on_bytes(b, "umin", row, query))


def _update_maxima(b: Any, maxima: Any, row: Any, query: Any) -> Any:
    return _call_on_bytes(b, "umax", maxima, _subtract_abs(b, row, query))


def _count_equal_bytes(b: Any, counts: Any, row: Any, query: Any) -> Any:
    """Count down, which takes one instruction less than counting unequal bytes up."""
    return b.add(counts, b.sext(b.icmp_unsigned("==", row, query), _BYTES))


def _count_unequal_bits(b: Any, counts: Any, row: Any, query: Any) -> Any:
    if not PATH.table_lookup:
        return b.add(counts, _call_on_bytes(b, "ctpop", b.xor(row, query)))
    table = ir.Constant(_BYTES, [(i & 15).bit_count() for i in range(_BYTES.count)])
    return b.add(counts, emit_call(b, PATH.table_lookup, _BYTES, table, b.xor(row, query)))


def _add_abs_diffs(b: Any, sums: Any, row: Any, query: Any) -> Any:
    """Add the absolute differences of unsigned bytes to `sums`: each eight to a pair of lanes."""
    if PATH.abs_diff:  # It leaves the second lane of each pair zero.
        return b.add(sums, b.bitcast(emit_call(b, PATH.abs_diff, _INT64S, row, query), _INT32S))
    diffs = _subtract_abs(b, row, query)
    if PATH.unsigned_dot:
        ones = emit_splat(b, I8(1), _BYTES.count)
        return emit_call(b, PATH.unsigned_dot, _INT32S, sums, diffs, ones)
    for type_ in (I16, I32):
        diffs = _sum_adjacent(b, b.zext(diffs, ir.VectorType(type_, diffs.type.count)), 2)
    return b.add(sums, diffs)


def _join_pairs(b: Any, low: Any, high: Any) -> Any:
    """Merge two results of `_add_abs_diffs` into one vector, with one lane per pair."""
    both = emit_shuffle(b, low, range(2 * _INT32S.count), high)
    even = range(0, both.type.count, 2)
    return emit_shuffle(b, both, even) if PATH.abs_diff else _sum_adjacent(b, both, 2)


def _multiply_int16s(b: Any, x: Any, y: Any) -> Any:
    """Multiply 16-bit integers, and add adjacent products into 32 bits."""
    x, y = b.bitcast(x, _INT16S), b.bitcast(y, _INT16S)
    if PATH.int16_dot:
        return emit_call(b, PATH.int16_dot, _INT32S, x, y)
    wide = ir.VectorType(I32, _INT16S.count)
    return _sum_adjacent(b, b.mul(b.sext(x, wide), b.sext(y, wide)), 2)


def _widen_sums(b: Any, sums: Any) -> Any:
    """Add adjacent 16-bit sums into 32-bit ones."""
    return _multiply_int16s(b, sums, emit_splat(b, I16(1), _INT16S.count))


def _dot_int16s(b: Any, sums: Any, row: Any, query: Any) -> Any:
    return b.add(sums, _multiply_int16s(b, row, query))


def _add_int16_abs_diffs(b: Any, sums: Any, row: Any, query: Any) -> Any:
    """Both codes are nonnegative, so their difference fits."""
    diffs = b.sub(b.bitcast(row, _INT16S), b.bitcast(query, _INT16S))
    magnitudes = emit_call(b, f"llvm.abs.v{_INT16S.count}i16", _INT16S, diffs, cgutils.false_bit)
    return b.add(sums, _widen_sums(b, magnitudes))


def _dot_int32(b: Any, sums: Any, row: Any, query: Any) -> Any:
    """Like `_dot_bytes`, with 32-bit sums on every instruction set. All bytes are below 128."""
    if not PATH.has_int16_sums:
        return _dot_bytes(b, sums, row, query)
    return b.add(sums, _widen_sums(b, _dot_bytes(b, ir.Constant(_INT16S, None), row, query)))


def _sum_quads(b: Any, counts: Any) -> Any:
    return _dot_int32(b, ir.Constant(_INT32S, None), counts, _splat_byte(b, I64(1)))


def _reduce_max_quads(b: Any, maxima: Any) -> Any:
    for bits in (16, 8):
        shifted = b.lshr(b.bitcast(maxima, _INT32S), emit_splat(b, I32(bits), _INT32S.count))
        maxima = _call_on_bytes(b, "umax", maxima, b.bitcast(shifted, _BYTES))
    return b.and_(b.bitcast(maxima, _INT32S), emit_splat(b, I32(255), _INT32S.count))


def _splat_byte(b: Any, value: Any) -> Any:
    return emit_splat(b, b.trunc(value, I8), _BYTES.count)


def _to_bit_mask(b: Any, flags: Any) -> Any:
    bits = b.bitcast(flags, ir.IntType(flags.type.count))
    return bits if bits.type == I64 else b.zext(bits, I64)


def _emit_min(b: Any, x: Any, y: Any) -> Any:
    compare = b.icmp_signed if x.type == I64 else b.fcmp_ordered
    return b.select(compare("<", x, y), x, y)


class _Operands(NamedTuple):
    """The arguments of a scan. Arrays are pointers."""

    kind: Any
    step_count: Any
    panels: Any
    row_scales: Any
    row_norms: Any
    # Read only in the mode `FIND_JOIN_HITS`.
    row_limits: Any
    tile: Any
    terms: Any
    # The lane of the tile's first query to score.
    first_query: Any
    # int32 words: one step of a panel for each query of a tile.
    scratch: Any
    start_panel: Any
    stop_panel: Any
    mode: Any
    # A query's scores start `score_stride` after the previous one's, at the start panel.
    scores: Any
    score_stride: Any
    hits: Any


class _TileEmitter:
    """Emits the scores of `query_count` queries of a tile, as one list of vectors per query."""

    def __init__(self, b: Any, query_count: int, operands: _Operands) -> None:
        self.b, self.query_count, self.operands = b, query_count, operands
        self.step_count = operands.step_count

    def for_each_panel(self, kind: int, consume: Any) -> None:
        """Emit `consume(panel, scores)` in a loop, once for each variant of the scoring."""
        b = self.b

        def emit_variant(emit_sums: Any) -> None:
            with emit_loop(b, self.operands.start_panel, self.operands.stop_panel) as panel:
                sums = emit_sums(panel)
                scales = self.load_row_terms(self.operands.row_scales, panel, len(sums[0]))
                scores = [self._to_scores(kind, panel, scales, *entry) for entry in enumerate(sums)]
                consume(panel, scores)

        if kind != BYTE_PRODUCTS or not PATH.has_int16_sums:
            emitters = {
                BYTE_PRODUCTS: partial(self._sum_byte_products, _INT32S),
                INT16_PRODUCTS: partial(self._sum_steps, _dot_int16s, I32, _INT32S),
                BYTE_DIFFERENCES: self._sum_byte_differences,
                INT16_DIFFERENCES: partial(self._sum_steps, _add_int16_abs_diffs, I32, _INT32S),
                MAX_DIFFERENCE: self._find_max_difference,
                UNEQUAL_BYTE_COUNT: self._count_unequal_bytes,
                UNEQUAL_BIT_COUNT: self._count_unequal_bits,
            }
            return emit_variant(emitters[kind])
        is_one_block = b.icmp_signed("<=", self.step_count, I64(MAX_SINGLE_BLOCK_COLUMNS // 4))
        with b.if_else(is_one_block) as (one_block, several_blocks):
            with one_block:
                emit_variant(self._sum_one_product_block)
            with several_blocks:
                emit_variant(self._sum_product_blocks)

    def load_term(self, query: int, term: int) -> Any:
        """Emit a splat of one of a query's terms."""
        b = self.b
        base = emit_address(b, self.operands.terms, self.operands.first_query, F32)
        value = b.load(emit_address(b, base, I64(term + query), F32), align=4, typ=F32)
        return emit_splat(b, value, _SINGLES.count)

    def load_row_terms(self, terms: Any, panel: Any, register_count: int) -> list[Any]:
        """Emit one float32 for each row of a panel whose scores fill `register_count` registers."""
        b = self.b
        base = emit_address(b, terms, b.mul(panel, I64(register_count)), _SINGLES)
        addresses = (emit_address(b, base, I64(r), _SINGLES) for r in range(register_count))
        return [b.load(address, align=4, typ=_SINGLES) for address in addresses]

    def _to_scores(
        self, kind: int, panel: Any, scales: list[Any], query: int, sums: list[Any]
    ) -> list[Any]:
        b = self.b
        values = [b.sitofp(vector, _SINGLES) for vector in sums]
        if kind > INT16_DIFFERENCES:
            return values
        emit_barrier(b)  # There are no spare registers in which to keep the rows' norms.
        gain, suffix = self.load_term(query, GAIN), f"v{_SINGLES.count}f32"
        if kind > INT16_PRODUCTS:
            return [
                b.fadd(value, emit_call(b, "llvm.fabs." + suffix, _SINGLES, b.fsub(gain, scale)))
                for value, scale in zip(values, scales, strict=True)
            ]
        multiply_add = partial(emit_call, b, "llvm.fmuladd." + suffix, _SINGLES)
        norms = self.load_row_terms(self.operands.row_norms, panel, len(sums))
        bias = self.load_term(query, BIAS)
        return [
            multiply_add(b.fneg(multiply_add(value, gain, bias)), scale, norm)
            for value, scale, norm in zip(values, scales, norms, strict=True)
        ]

    def _load_entry(self, query: int, step: Any, type_: Any = I32) -> Any:
        """Emit a splat of a query's entry at one step of the tile."""
        b = self.b
        base = emit_address(b, self.operands.tile, self.operands.first_query, type_)
        base = emit_address(b, base, b.mul(step, I64(TILE_QUERIES)), type_)
        value = b.load(emit_address(b, base, I64(query), type_), align=4, typ=type_)
        return emit_splat(b, value, PATH.register_bytes * 8 // type_.width)

    def _map_tile(self, value: Any) -> list[list[Any]]:
        return [[value(q, r) for r in range(PATH.register_count)] for q in range(self.query_count)]

    def _emit_accumulation(
        self, add: Any, type_: Any, initial: Any, panel: Any, start: Any, stop: Any
    ) -> Any:
        b = self.b
        sums = self._map_tile(lambda q, r: cgutils.alloca_once_value(b, initial(q)))
        with emit_loop(b, start, stop) as step:
            offset = b.mul(b.add(b.mul(panel, self.step_count), step), I64(PANEL_WORDS))
            words = emit_address(b, self.operands.panels, offset, I32)
            addresses = (emit_address(b, words, I64(r), _BYTES) for r in range(PATH.register_count))
            rows = [b.load(address, align=4, typ=_BYTES) for address in addresses]
            for q, query_sums in enumerate(sums):
                query = b.bitcast(self._load_entry(q, step, type_), _BYTES)
                for slot, row in zip(query_sums, rows, strict=True):
                    b.store(add(b, b.load(slot), row, query), slot)
        return self._map_tile(lambda q, r: b.load(sums[q][r]))

    def _sum_steps(self, add: Any, step_type: Any, sum_type: Any, panel: Any) -> Any:
        zero = ir.Constant(sum_type, None)
        return self._emit_accumulation(
            add, step_type, lambda _: zero, panel, I64(0), self.step_count
        )

    def _sum_byte_differences(self, panel: Any) -> Any:
        b, sums = self.b, self._sum_steps(_add_abs_diffs, I64, _INT32S, panel)
        return [[_join_pairs(b, *row[r : r + 2]) for r in range(0, len(row), 2)] for row in sums]

    def _sum_byte_products(
        self, type_: Any, panel: Any, start: Any = None, stop: Any = None
    ) -> Any:
        """Sum one column block, or by default all steps, from the block's initial accumulators."""
        b, start, stop = self.b, start or I64(0), stop or self.step_count
        step = b.add(self.step_count, b.udiv(start, I64(BLOCK_COLUMNS // 4)))
        initial = [b.bitcast(self._load_entry(q, step), type_) for q in range(self.query_count)]
        return self._emit_accumulation(_dot_bytes, I32, initial.__getitem__, panel, start, stop)

    def _sum_one_product_block(self, panel: Any) -> Any:
        sums = self._sum_byte_products(_INT16S, panel)
        return self._map_tile(lambda q, r: _widen_sums(self.b, sums[q][r]))

    def _sum_blocks(self, length: int, sum_block: Any, widen: Any) -> Any:
        """Emit the total of the widened `sum_block` of each block of `length` steps."""
        b, scratch = self.b, self.operands.scratch
        offsets = self._map_tile(lambda q, r: I64(q * PANEL_WORDS + r * _INT32S.count))
        totals = self._map_tile(lambda q, r: emit_address(b, scratch, offsets[q][r], I32))

        def add_block(q: int, r: int) -> None:
            total = b.add(b.load(totals[q][r], align=4, typ=_INT32S), widen(b, sums[q][r]))
            b.store(total, totals[q][r], align=4)

        self._map_tile(lambda q, r: b.store(ir.Constant(_INT32S, None), totals[q][r], align=4))
        with emit_loop(b, I64(0), self.step_count, length) as start:
            sums = sum_block(start, _emit_min(b, b.add(start, I64(length)), self.step_count))
            self._map_tile(add_block)
        return self._map_tile(lambda q, r: b.load(totals[q][r], align=4, typ=_INT32S))

    def _sum_product_blocks(self, panel: Any) -> Any:
        sum_block = partial(self._sum_byte_products, _INT16S, panel)
        return self._sum_blocks(BLOCK_COLUMNS // 4, sum_block, _widen_sums)

    def _find_max_difference(self, panel: Any) -> Any:
        maxima = self._sum_steps(_update_maxima, I32, _BYTES, panel)
        return self._map_tile(lambda q, r: _reduce_max_quads(self.b, maxima[q][r]))

    def _count_unequal_bytes(self, panel: Any) -> Any:
        def sum_block(start: Any, stop: Any) -> Any:
            steps = _splat_byte(self.b, self.b.sub(stop, start))
            return self._emit_accumulation(
                _count_equal_bytes, I32, lambda _: steps, panel, start, stop
            )

        return self._sum_blocks(127, sum_block, _sum_quads)

    def _count_unequal_bits(self, panel: Any) -> Any:
        zero = ir.Constant(_BYTES, None)
        sum_block = partial(
            self._emit_accumulation, _count_unequal_bits, I32, lambda _: zero, panel
        )
        return self._sum_blocks(127 // BITS_PER_BYTE, sum_block, _sum_quads)


def _emit_panel_output(
    tile: _TileEmitter, hit_count: Any, panel: Any, scores: list[list[Any]]
) -> None:
    """Store a panel's scores if it may have a hit, and append its hits."""
    b, operands, register_count = tile.b, tile.operands, len(scores[0])
    is_join = b.icmp_signed("==", operands.mode, I64(FIND_JOIN_HITS))
    finds_hits = b.icmp_signed("!=", operands.mode, I64(WRITE_SCORES))

    def subtract_limits(values: list[Any]) -> list[Any]:
        emit_barrier(b)  # There are no spare registers in which to keep the limits.
        limits = tile.load_row_terms(operands.row_limits, panel, register_count)
        return list(map(b.fsub, values, limits, strict=True))

    def test_any(term: int, transform: Any) -> Any:
        minima = (reduce(partial(_emit_min, b), transform(values)) for values in scores)
        flags = (b.fcmp_ordered("<=", x, tile.load_term(q, term)) for q, x in enumerate(minima))
        return _to_bit_mask(b, reduce(b.or_, flags))

    def compute_mask(query: int, term: int, values: list[Any]) -> Any:
        flags = (b.fcmp_ordered("<=", value, tile.load_term(query, term)) for value in values)
        masks = (b.shl(_to_bit_mask(b, x), I64(r * _SINGLES.count)) for r, x in enumerate(flags))
        return reduce(b.or_, masks)

    def add_join_bits(bits: Any, emit_bits: Any) -> Any:
        result = cgutils.alloca_once_value(b, bits)
        with b.if_then(is_join, likely=False):
            emit_barrier(b)
            b.store(b.or_(bits, emit_bits()), result)
        return b.load(result)

    mask = add_join_bits(
        test_any(THRESHOLD, list), lambda: test_any(JOIN_THRESHOLD, subtract_limits)
    )
    with b.if_then(b.icmp_unsigned("!=", mask, I64(0)), likely=False):
        emit_barrier(b)
        offset = b.mul(b.sub(panel, operands.start_panel), I64(register_count * _SINGLES.count))
        for q, values in enumerate(scores):
            index = b.add(offset, b.mul(operands.score_stride, I64(q)))
            base = emit_address(b, operands.scores, index, F32)
            for r, value in enumerate(values):
                b.store(value, emit_address(b, base, I64(r), _SINGLES), align=4)
        with b.if_then(finds_hits):
            for q, values in enumerate(scores):
                mask = add_join_bits(
                    compute_mask(q, THRESHOLD, values),
                    lambda q=q: compute_mask(q, JOIN_THRESHOLD, subtract_limits(scores[q])),
                )
                count = b.load(hit_count)
                hit = emit_address(b, operands.hits, b.add(count, count), I64)
                b.store(mask, hit)
                position = b.add(b.shl(offset, I64(LANE_BITS)), I64(q))
                b.store(position, emit_address(b, hit, I64(1), I64))
                b.store(b.add(count, b.zext(b.icmp_unsigned("!=", mask, I64(0)), I64)), hit_count)


def _emit_scan(b: Any, query_count: int, arguments: tuple[Any, ...]) -> Any:
    operands, hit_count = _Operands(*arguments), cgutils.alloca_once_value(b, I64(0))
    tile, done = _TileEmitter(b, query_count, operands), b.append_basic_block()
    switch = b.switch(operands.kind, done)
    for kind in range(UNEQUAL_BIT_COUNT + 1):
        b.position_at_end(b.append_basic_block())
        switch.add_case(I64(kind), b.block)
        tile.for_each_panel(kind, partial(_emit_panel_output, tile, hit_count))
        b.branch(done)
    b.position_at_end(done)
    return b.load(hit_count)


@llvm_intrinsic(types.int64)
def scan_tile(b: Any, *arguments: Any) -> Any:
    """Score some panels for `TILE_QUERIES` queries, and return the hit count. See `_Operands`.

    A panel's scores are written only if one is at most its query's threshold.
    """
    return _emit_scan(b, TILE_QUERIES, arguments)


@llvm_intrinsic(types.int64)
def scan_query(b: Any, *arguments: Any) -> Any:
    """Do as `scan_tile` for one query."""
    return _emit_scan(b, 1, arguments)


@llvm_intrinsic(types.int64)
def compute_code_distance(b: Any, norm: Any, row: Any, query: Any, length: Any) -> Any:
    """Return the L1 norm, or the squared L2 norm, of the difference of two codes below 128."""
    total = cgutils.alloca_once_value(b, ir.Constant(_INT32S, None))

    def add_squares(b: Any, sums: Any, x: Any, y: Any) -> Any:
        diffs = _call_on_bytes(b, "abs", b.sub(x, y), cgutils.false_bit)
        return _dot_int32(b, sums, diffs, diffs)

    with b.if_else(b.icmp_signed("==", norm, I64(L1_NORM))) as cases:
        for case, add in zip(cases, (_add_abs_diffs, add_squares), strict=True):
            with case, emit_loop(b, I64(0), length, _BYTES.count) as offset:
                addresses = (emit_address(b, codes, offset, I8) for codes in (row, query))
                x, y = (b.load(address, align=1, typ=_BYTES) for address in addresses)
                b.store(add(b, b.load(total), x, y), total)
    intrinsic = f"llvm.vector.reduce.add.v{_INT32S.count}i32"
    return b.zext(emit_call(b, intrinsic, I32, b.load(total)), I64)
