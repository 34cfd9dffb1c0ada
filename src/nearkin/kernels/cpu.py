"""The instruction sets that the microkernel supports, and the one that this process uses."""

from typing import NamedTuple

from nearkin.kernels.compiler import TARGET


class InstructionSet(NamedTuple):
    """One instruction set: its register tile, and the LLVM intrinsics that it provides."""

    name: str
    features: tuple[str, ...]
    register_bytes: int
    # Registers of rows in a tile. Times six queries, the accumulators fill the register file.
    register_count: int
    # Multiplies unsigned by signed bytes. If empty, generic LLVM arithmetic is used.
    dot: str = ""
    # Sums the absolute differences of eight bytes.
    abs_diff: str = ""
    # Whether `dot` gives 16-bit sums of two products, instead of 32-bit sums of four.
    has_int16_sums: bool = False
    # Multiplies 16-bit integers, and adds adjacent products. With VNNI, LLVM fuses the next add.
    int16_dot: str = ""
    # Whether `dot` treats the rows' bytes as signed too.
    has_signed_rows: bool = False
    # Unsigned dot product of four bytes. It sums differences where `abs_diff` is empty.
    unsigned_dot: str = ""
    # A 16-entry table lookup, where that is the fastest population count of bytes.
    table_lookup: str = ""


_SSE, _AVX2, _AVX512 = "llvm.x86.sse2.", "llvm.x86.avx2.", "llvm.x86.avx512."

_VNNI = InstructionSet(
    "AVX-512 VNNI",
    features=("avx512vnni", "avx512bw"),
    register_bytes=64,
    register_count=4,
    dot=_AVX512 + "vpdpbusd.512",
    abs_diff=_AVX512 + "psad.bw.512",
    int16_dot=_AVX512 + "pmaddw.d.512",
    table_lookup=_AVX512 + "pshuf.b.512",
)
_AVX_VNNI = InstructionSet(
    "AVX-VNNI",
    features=("avxvnni", "avx2"),
    register_bytes=32,
    register_count=2,
    dot=_AVX512 + "vpdpbusd.256",
    abs_diff=_AVX2 + "psad.bw",
    int16_dot=_AVX2 + "pmadd.wd",
    table_lookup=_AVX2 + "pshuf.b",
)

# Fastest first.
INSTRUCTION_SETS = (
    _VNNI._replace(
        name="AVX-512 VNNI and BITALG", features=(*_VNNI.features, "avx512bitalg"), table_lookup=""
    ),
    _VNNI,
    _VNNI._replace(
        name="AVX-512",
        features=("avx512bw",),
        dot=_AVX512 + "pmaddubs.w.512",
        has_int16_sums=True,
    ),
    _AVX_VNNI,
    _AVX_VNNI._replace(
        name="AVX2",
        features=("avx2",),
        dot=_AVX2 + "pmadd.ub.sw",
        has_int16_sums=True,
    ),
    InstructionSet(
        "SSSE3",
        features=("ssse3",),
        register_bytes=16,
        register_count=2,
        dot="llvm.x86.ssse3.pmadd.ub.sw.128",
        abs_diff=_SSE + "psad.bw",
        table_lookup="llvm.x86.ssse3.pshuf.b.128",
        has_int16_sums=True,
        int16_dot=_SSE + "pmadd.wd",
    ),
    InstructionSet(
        "NEON with dot products",
        features=("dotprod",),
        register_bytes=16,
        register_count=4,
        dot="llvm.aarch64.neon.sdot.v4i32.v16i8",
        has_signed_rows=True,
        unsigned_dot="llvm.aarch64.neon.udot.v4i32.v16i8",
    ),
    InstructionSet(
        "portable", features=(), register_bytes=16, register_count=2, has_int16_sums=True
    ),
)


def select_instruction_set(features: str, cpu_name: str = "") -> InstructionSet:
    """Return the fastest instruction set for an LLVM feature string such as "+avx2,-avx512f"."""
    if not features and cpu_name.startswith("apple-m"):  # LLVM may list none on macOS.
        features = "+dotprod"
    enabled = {feature[1:] for feature in features.split(",") if feature.startswith("+")}
    return next(entry for entry in INSTRUCTION_SETS if enabled.issuperset(entry.features))


PATH = select_instruction_set(TARGET[2], TARGET[1])
