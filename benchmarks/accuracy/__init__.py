"""Scores the self-tuning estimators beside their peers. docs/accuracy.md gives the method.

A new table is one entry in `tables.TABLES`; a new peer is one function in `methods`; any other
target is one function in `challenges`.
"""
