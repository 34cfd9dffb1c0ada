"""The self-tuning model behind `AutoKNNClassifier`, `AutoKNNRegressor` and the command line.

`model.AutoModel` is an immutable record of fitted state that can only predict. Functions build one:
`fitting` from a raw table, `add_rows` and `remove_rows` from another model, and
`model_serialization` from a file. A failed update therefore changes nothing. A model stores its
training rows in their original values (`training_data`), for explanations and for `refitting`.
"""
