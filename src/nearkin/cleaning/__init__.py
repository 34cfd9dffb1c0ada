"""Detection of label errors, outliers and redundant rows in training data.

`leave_one_out` finds each row's neighbors without its duplicates and its group. `label_noise`
scores targets against them, for `audit()` and for `instance_selection`. `target_outliers` runs
before an encoder is fitted, so it uses no distance.
"""
