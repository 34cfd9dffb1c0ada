"""Gradient boosting of oblivious trees, on features that are binned to one byte.

All nodes at one depth of an oblivious tree share a split, so a row's leaf index is a few byte
comparisons that vectorize across rows. That keeps thousands of trees cheaper than one search. A
leaf holds a value for every class. The kernels use no thread pool, so they are safe under fork.
"""
