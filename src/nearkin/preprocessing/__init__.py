"""Transforms parsed tables into the embeddings that the self-tuning model searches.

Every step is an immutable fitted object with a `transform` method on a `FeatureTable`. An imputer
runs first, and `encoder` composes the rest. The unsupervised path is scaling, one-hot encoding and
PCA (`transforms`). The supervised path fits an additive model (`additive_model`) and neighborhood
components analysis (`nca`) to a `basis_expansion`, and compiles both into one lookup table.
`category_map` and `unlearning` adapt the fitted steps to added and removed rows.

SciPy is imported inside the fitting functions, because prediction does not need it.
"""
