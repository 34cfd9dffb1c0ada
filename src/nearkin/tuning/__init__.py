"""Model selection by cross-validation, probability calibration and conformal prediction.

`tuner` fits an encoder per fold. `cross_validation` searches each fold's neighbors once, and
`grid_search` scores every k, weighting and trend weight from those lists. The validation rows of
the best run then fit `calibration` and `conformal`, and measure `permutation_importance`.
"""
