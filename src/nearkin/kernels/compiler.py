"""Shortens compilation through Numba's private API. It changes speed, never results."""

import os
from collections.abc import Callable
from functools import cache
from typing import Any

from llvmlite.binding import Linkage
from numba import njit, types
from numba.core import ir
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompilerBase, DefaultPassBuilder, Flags, compile_extra
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.registry import cpu_target
from numba.core.typed_passes import NopythonRewrites, NoPythonSupportedFeatureValidation
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.core.untyped_passes import InlineClosureLikes
from numba.extending import lower_builtin

from nearkin.kernels.cache import KernelCache

# The triple, CPU name and features that Numba compiles for. It honors NUMBA_CPU_FEATURES.
TARGET: tuple[str, str, str] = cpu_target.target_context.codegen().magic_tuple()
# Without Numba's runtime (NRT) there is no reference counting in inner loops, and no allocation.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
# Kernels have no array expressions and no closures, and searching for them takes compile time.
_SKIPPED_PASSES = (NopythonRewrites, InlineClosureLikes)

if hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles would inherit a lock that is never released.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


class UnoptimizedLibrary(JITCodeLibrary):
    """Code whose functions are not optimized one by one."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout


class HelperLibrary(UnoptimizedLibrary):
    """Code that is only linked into a kernel, and is optimized and assembled with it.

    Numba would do both for each function, and again in each of its callers.
    """

    def finalize(self) -> None:
        self._finalized = True  # The kernel links the libraries that this one calls.


class KernelLibrary(UnoptimizedLibrary):
    """A kernel, whose helpers get internal linkage.

    LLVM then eliminates their dead arguments, which are most of the seven that an array expands to.
    """

    def add_linking_library(self, library: Any) -> None:
        if library not in self._linking_libraries:
            super().add_linking_library(library)
            for callee in library._linking_libraries if isinstance(library, HelperLibrary) else ():
                self.add_linking_library(callee)

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.linkage == Linkage.linkonce_odr:
                function.linkage = Linkage.internal
        # Numba optimizes three times, to remove reference counting. Kernels have none.
        builder = self._codegen._pass_builder(opt=2)
        builder.getModulePassManager().run(self._final_module, builder)


def _to_unsigned(index_type: Any) -> Any:
    if isinstance(index_type, types.BaseTuple):
        return types.BaseTuple.from_types([_to_unsigned(member) for member in index_type])
    return types.uint64 if index_type == types.int64 else index_type


@register_pass(mutates_CFG=False, analysis_only=False)
class DisableWraparound(FunctionPass):
    """Removes the three instructions that wrap a negative computed index around."""

    _name = "nearkin_disable_wraparound"

    def __init__(self) -> None:
        FunctionPass.__init__(self)

    def run_pass(self, state: Any) -> bool:
        for node, signature in list(state.calltypes.items()):
            is_indexing = isinstance(node, ir.SetItem) or getattr(node, "op", "") == "getitem"
            if is_indexing and isinstance(signature.args[0], types.Array):
                array, index, *value = signature.args
                del state.calltypes[node]
                state.calltypes[node] = signature.replace(args=(array, _to_unsigned(index), *value))
        return True


class KernelCompiler(CompilerBase):
    """Compiles code in which no computed index is negative."""

    def define_pipelines(self) -> list[Any]:
        state = self.state
        if state.library is None:
            state.library = KernelLibrary(state.targetctx.codegen(), state.func_id.func_qualname)
            state.library.enable_object_caching()
        pipeline = DefaultPassBuilder.define_nopython_pipeline(state)
        pipeline.passes = [entry for entry in pipeline.passes if entry[0] not in _SKIPPED_PASSES]
        pipeline.add_pass_after(DisableWraparound, NoPythonSupportedFeatureValidation)
        pipeline.finalize()
        return [pipeline]


def create_dispatcher(function: Callable[..., Any], fingerprint: str) -> Any:
    """Return a dispatcher that compiles `function` lazily, and caches it under `fingerprint`."""
    dispatcher = njit(pipeline_class=KernelCompiler, **_OPTIONS)(function)
    if os.path.exists(function.__code__.co_filename):  # Without source, no entry can be validated.
        dispatcher._cache = KernelCache(function, fingerprint)
    return dispatcher


def register_helper(function: Callable[..., Any], forceinline: bool) -> None:
    """Make `function` callable from kernels, with no Python wrapper and no machine code itself."""

    @cache
    def compile_helper(*argument_types: Any) -> Any:
        context, flags = cpu_target.target_context, Flags()
        options = {"nopython": True, "no_cpython_wrapper": True, "forceinline": forceinline}
        cpu_target.options.parse_as_flags(flags, _OPTIONS | options)
        flags.no_compile = True
        library = HelperLibrary(context.codegen(), function.__qualname__)
        contexts = cpu_target.typing_context, context
        return compile_extra(
            *contexts, function, argument_types, None, flags, {}, library, KernelCompiler
        )

    class HelperTemplate(AbstractTemplate):
        key = function

        def generic(self, argument_types: Any, _: Any) -> Any:
            # With literal types, the function would be compiled again for each constant.
            return compile_helper(*map(types.unliteral, argument_types)).signature

    def lower_call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        callee = compile_helper(*signature.args)
        context.add_linking_libs([callee.library])
        return context.call_internal(builder, callee.fndesc, signature, values)

    infer_global(function, types.Function(HelperTemplate))
    lower_builtin(function, types.VarArg(types.Any))(lower_call)
