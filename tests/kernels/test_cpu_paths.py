"""The microkernel is correct for every instruction set, including those that this CPU lacks."""

import os
import runpy
from concurrent.futures import ThreadPoolExecutor

import fresh_process
import llvmlite.binding as llvm
import pytest
from llvmlite import ir

from nearkin.kernels import cpu, microkernel

OTHER_INSTRUCTION_SETS = [entry for entry in cpu.INSTRUCTION_SETS if entry != cpu.PATH]

# An instruction set that this CPU lacks keeps its layout and accumulator width, with generic
# arithmetic in place of its intrinsics.
EXACTNESS_SCRIPT = """
    from nearkin.kernels import cpu
    cpu.PATH = next(entry for entry in cpu.INSTRUCTION_SETS if entry.name == {name!r})
    if not all("+" + feature in cpu.TARGET[2].split(",") for feature in cpu.PATH.features):
        intrinsics = "dot", "abs_diff", "int16_dot", "unsigned_dot", "table_lookup"
        cpu.PATH = cpu.PATH._replace(**dict.fromkeys(intrinsics, ""))
    import cases
    for table in cases.TABLES:
        for shape in (1500, 3), (2500, 18), (600, 150):
            for metric in cases.QUANTIZED_METRICS:
                cases.assert_exact(*cases.make_table(table, *shape), 7, *metric)
    cases.assert_exact(*cases.make_table("corners", 60, 70_000), 3)
    for metric in cases.OPTIMIZED_METRICS[:2]:
        low_rank = cases.make_table("low rank", 6100, 130)
        cases.assert_exact(*low_rank, 7, *metric, cases.select_projection)
    cases.assert_exact(*cases.make_table("corners", 60, 2100), 60, "hamming")
    print(cpu.PATH.name)
"""


@pytest.fixture(scope="module")
def exactness_runs():
    def run_script(entry):
        return fresh_process.wait_for_output(
            fresh_process.start_process(EXACTNESS_SCRIPT.format(name=entry.name))
        )

    with ThreadPoolExecutor(os.cpu_count()) as pool:  # Each run compiles all kernels.
        yield {entry: pool.submit(run_script, entry) for entry in OTHER_INSTRUCTION_SETS}


@pytest.mark.parametrize("entry", OTHER_INSTRUCTION_SETS, ids=lambda entry: entry.name)
def test_instruction_set_is_exact(entry, exactness_runs):
    assert exactness_runs[entry].result() == entry.name


X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"


@pytest.mark.parametrize(
    ("triple", "features", "instructions"),
    [
        (X86, "+avx2,+avx512bw,+avx512vnni,+avx512bitalg", ["vpdpbusd", "vpopcntb", "zmm"]),
        (X86, "+avx2,+avx512bw,+avx512vnni", ["vpdpbusd", "vpsadbw", "zmm"]),
        (X86, "+avx2,+avx512bw,-avx512vnni", ["vpmaddubsw", "vpmaddwd", "vpsadbw", "zmm"]),
        (X86, "+avx2,+avxvnni", ["vpdpbusd", "vpsadbw", "ymm"]),
        (X86, "+ssse3,+avx2", ["vpmaddubsw", "vpmaddwd", "vpsadbw", "ymm"]),
        (X86, "+ssse3", ["pmaddubsw", "psadbw"]),
        (X86, "", ["pmullw"]),
        (ARM, "+neon,+dotprod", ["sdot", "uabd", "udot"]),
        (ARM, "+neon", ["uabd"]),
    ],
)
def test_microkernel_compiles_to_expected_instructions(triple, features, instructions, monkeypatch):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        machine = llvm.Target.from_triple(triple).create_target_machine(features=features)
    except RuntimeError:
        pytest.skip(f"this LLVM cannot compile for {triple}")
    monkeypatch.setattr(cpu, "PATH", cpu.select_instruction_set(features))
    emit = runpy.run_path(microkernel.__file__)["_emit_scan"]

    int64, pointer = ir.IntType(64), ir.PointerType()
    arguments = [pointer if letter == "p" else int64 for letter in "iippppppipiiipip"]
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(int64, arguments), "find_candidates")
    builder = ir.IRBuilder(function.append_basic_block())
    builder.ret(emit(builder, microkernel.TILE_QUERIES, function.args))

    assembly = machine.emit_assembly(llvm.parse_assembly(str(module)))
    assert [name for name in instructions if name not in assembly] == []


def test_apple_silicon_selects_dot_products_without_feature_list():
    assert cpu.select_instruction_set("", "apple-m2").name == "NEON with dot products"
    assert cpu.select_instruction_set("+neon", "apple-m2").name == "portable"
