"""Compiled code: arrays in, arrays out, no validation.

Kernels are serial, release the GIL and allocate nothing. The element type of the rows and the
metric are run-time values, so each kernel is compiled once and serves every index.
"""
