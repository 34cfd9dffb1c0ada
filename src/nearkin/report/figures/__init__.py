"""For each figure, `compute_*` queries the model and `draw_*` draws the result, without pyplot."""
