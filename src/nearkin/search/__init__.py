"""Exact neighbor search under any metric.

An engine (`engines`, `gpu`) prunes the rows that a lower bound puts outside the search radius. One
float64 routine (`kernels.distance`) computes the distances of the rest. A collector
(`kernels.collector`) keeps the nearest by (distance, row index), and publishes the search radius.
So results are independent of the engine, the batch and the thread count.

`metric_registry` lists the metric names. `index.Index` is the public search over dense rows, with
the engine that `engine_selection` picks. `searcher_factory` extends search to the other metrics and
to sparse rows, behind the interface in `searcher`.
"""
