"""Explanations of predictions, and the results of the audit of training rows.

`NeighborRecorder` records the weighted neighbors while the model's own query runs, so that an
explanation cannot disagree with the prediction. An `Explanation` is a lazy view of one query in
that record: `adjustments` leads from the vote to the prediction, `column_comparison` compares
values, and `novelty` and `range_check` flag out-of-distribution queries. `layout` turns
`Explanation.to_dict()` into sentences and tables for `text_rendering`, `html_rendering` and the
report. `contributions` splits a prediction among the columns, through `shapley_estimator`.
Permutation importance is measured during the fit, in `tuning.permutation_importance`.
"""
