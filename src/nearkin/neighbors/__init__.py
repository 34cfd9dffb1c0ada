"""Prediction from neighbors, independent of scikit-learn and of tables.

A `ReferenceSet` holds the training rows. A `NeighborQuery` or `RadiusQuery` searches it, and emits
weighted `NeighborBatch`es, in which `ties` has resolved the rows tied at the k-th distance. The
aggregators in `voting` reduce those to class votes or means, and `predictor` combines the three.
`local_outlier_factor` and `knn_imputation` apply the same tie rule to LOF and to missing values.
"""
