"""Figures of a fitted model, and the HTML report.

Each module in `figures` computes plain data from a `ModelView`, and draws that data on Matplotlib
axes. `nearkin.plot` exposes them one by one. `page` renders them as inline SVG into the Jinja
templates, with the `assessment` and the tables of `model_tables` and `row_tables`.

The command line imports `assessment` on every fit, so it must not import Matplotlib.
"""
