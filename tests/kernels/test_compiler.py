"""Each overridden Numba member exists and takes effect. A renamed hook would raise no error."""

import inspect
import re

import fresh_process
import numba
import numpy as np
import pytest
from numba.core import event

from nearkin.kernels import compiler
from nearkin.kernels.cache import KernelCache

OVERRIDES = {
    compiler.UnoptimizedLibrary: "_optimize_functions",
    compiler.HelperLibrary: "finalize",
    compiler.KernelLibrary: "add_linking_library _optimize_final_module",
    compiler.DisableWraparound: "run_pass",
    compiler.KernelCompiler: "define_pipelines",
    KernelCache: "load_overload save_overload",
}
HOOKS = [(cls, name) for cls, names in OVERRIDES.items() for name in names.split()]


@pytest.fixture
def compile_kernel(tmp_path, monkeypatch):
    """Return a function that compiles a new kernel and helper, and returns the dispatcher."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def compile_kernel():
        def get_element(values, index):
            return values[index]

        def call_helper(values, index):
            return get_element(values, index)

        compiler.register_helper(get_element, forceinline=False)
        dispatcher = compiler.create_dispatcher(call_helper, "test")
        assert dispatcher(np.arange(3.0), 2) == 2.0
        return dispatcher

    return compile_kernel


@pytest.mark.parametrize(("cls", "name"), HOOKS)
def test_override_matches_its_base_class_and_is_called(cls, name, compile_kernel, monkeypatch):
    override, calls = vars(cls)[name], []
    base_parameters = inspect.signature(getattr(cls.__base__, name)).parameters
    assert len(inspect.signature(override).parameters) == len(base_parameters) or name == "run_pass"
    monkeypatch.setattr(cls, name, lambda *args: calls.append(args) or override(*args))
    compile_kernel()
    assert calls


def test_assigned_attributes_exist():
    dispatcher = numba.njit(lambda: 0)
    assert isinstance(dispatcher._cache, KernelCache.__base__)
    library = compiler.HelperLibrary(dispatcher.targetctx.codegen(), "test")
    assert library._finalized is False


def test_kernel_has_no_helper_symbol_reference_counting_or_wraparound(compile_kernel):
    dispatcher = compile_kernel()
    (llvm_ir,) = dispatcher.inspect_llvm().values()
    definitions = re.findall(r"^define .*?^}", llvm_ir, re.MULTILINE | re.DOTALL)
    assert not re.search(r"^define linkonce_odr .*get_element", llvm_ir, re.MULTILINE)
    assert "NRT_incref" not in llvm_ir
    assert "getelementptr" in definitions[0]
    assert not re.search(r"icmp slt|ashr|select", definitions[0])


def test_skipped_passes_are_in_the_default_pipeline_only(compile_kernel):
    def record_passes(action):
        with event.install_recorder("numba:run_pass") as recorder:
            action()
        return {entry.data["name"].split()[0] for _, entry in recorder.buffer}

    skipped = {compiler_pass.name() for compiler_pass in compiler._SKIPPED_PASSES}
    assert skipped <= record_passes(lambda: numba.njit(lambda: 0)())
    passes = record_passes(compile_kernel)
    assert compiler.DisableWraparound.name() in passes
    assert not skipped & passes


def test_cache_hit_does_not_import_numba_implementations(tmp_path):
    script = """
        import sys, numpy as np
        from nearkin.kernels import pairwise
        pairwise.compute_paired(pairwise.CANBERRA, np.ones((1, 2)), np.ones((1, 2)), np.zeros(1))
        print("numba.np.linalg" in sys.modules)
    """
    processes = (fresh_process.start_process(script, NUMBA_CACHE_DIR=tmp_path) for _ in range(2))
    assert [fresh_process.wait_for_output(process) for process in processes] == ["True", "False"]
