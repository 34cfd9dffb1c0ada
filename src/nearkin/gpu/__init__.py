"""Exact search on an NVIDIA GPU, as a filter-and-refine pipeline of PyTorch and Triton code.

1. `encoding` rounds rows and queries to float16 or float32 codes. `scan` scores all pairs of codes
   and writes only the minimum score of each panel of rows, never the distance matrix.
2. A panel whose minimum is within the query's score threshold (`bounds`) gets float64 distances
   (`panel_distances`). `top_k` does this in one fused kernel, for the common case. `multi_pass`
   handles any request, over rows that are resident on the device or streamed through it.
3. `gpu_engine` passes the remaining candidates to the CPU's exact distance and collector. Tensor
   queries skip this step wherever rounding cannot have changed the order (`tensors`).
"""
