"""Compiles the kernels for a GPU that need not be present, and prints a JSON report on each.

Triton gets a stub driver, and the launch code runs as it would on the GPU, so the
kernels are specialized just as they would be there. Run it without TRITON_INTERPRET.
"""

import json
import re
import subprocess
import sys
import tempfile

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from nearkin.gpu.bounds import ErrorBounds
from nearkin.gpu.encoding import Quantizer, uses_tensor_cores
from nearkin.gpu.panel_distances import compute_panel_distances
from nearkin.gpu.scan import compute_minimum_scores
from nearkin.gpu.top_k import choose_panel_size, select_top_k
from nearkin.search.metric_registry import parse_metric


class StubDriver:
    def __init__(self, capability):
        self.get_current_target = lambda: GPUTarget("cuda", capability, 32)
        self.get_current_device = lambda: 0
        self.get_current_stream = lambda device: 0


def describe_kernel(kernel):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return {
        "name": kernel.name,
        "instructions": sorted(set(re.findall(r"\s([a-z]\w+(?:\.\w+)+)\s", kernel.asm["ptx"]))),
        "doubles": re.findall(r"\b0[dx]([0-9A-F]{16})\b", kernel.asm["ptx"]),
        "threads": 32 * kernel.metadata.num_warps,
        "shared": kernel.metadata.shared,
        "registers": int(re.search(r"REG:(\d+)", usage)[1]),
        # Spilled registers go to the stack, which is in global memory.
        "spilled": sum(map(int, re.findall(r"(?:STACK|LOCAL):(\d+)", usage))),
    }


def main(capability, shared_bytes, searches):
    triton.runtime.driver.set_active(StubDriver(capability))
    reports = []

    def create_launcher(function, grid):
        def launch(*arguments, **options):
            kernel = function.warmup(*arguments, grid=grid, **options)
            reports.append({**describe_kernel(kernel), "search": search, "grid": grid})

        return launch

    JITFunction.__getitem__ = create_launcher
    for search in searches:
        name, p, feature_count, dtype, query_count, panel_size = search
        metric, rows = (
            parse_metric(name, p),
            torch.ones((512, feature_count), dtype=getattr(torch, dtype)),
        )
        quantizer = Quantizer(rows, metric)
        encoded_rows = quantizer.encode_rows(rows)
        queries = encoded_rows._replace(rows=rows[:query_count])
        compute_minimum_scores(queries, encoded_rows, metric, panel_size, shared_bytes)
        if uses_tensor_cores(metric):
            bounds = ErrorBounds(metric, feature_count, quantizer.scale)
            bounds.compute_thresholds(queries, torch.ones(query_count, dtype=torch.float64))
            k = 10 if query_count > 1 else 1024
            scores = compute_minimum_scores(
                queries, encoded_rows, metric, choose_panel_size(feature_count, k), shared_bytes
            )
            select_top_k(queries, encoded_rows, scores, metric, bounds, k)
        pairs = torch.zeros(100, dtype=torch.int64)
        compute_panel_distances(rows, rows, pairs, pairs, panel_size, metric)
    print(json.dumps(reports))


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
