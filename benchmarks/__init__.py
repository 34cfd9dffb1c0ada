"""Times nearkin beside its peers. docs/benchmarks.md gives the method.

A new row is one line in `workloads.WORKLOADS`; a new peer is one function in `contenders`.
"""
