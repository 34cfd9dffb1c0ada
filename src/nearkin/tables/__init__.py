"""Type inference and parsing: from the user's table to numeric and categorical matrices.

`table_source` wraps any supported input, and the adapters turn each column into a `ColumnData`.
`type_inference` derives a `ColumnSpec` from the training values, and `conversion` applies it to
training rows and queries alike. A `Schema` holds one spec per column. A file arrives as a
`RecordBatch`, whose `FileLocale` resolves ambiguous text such as `1,234` and `01/02/2025`.

Two invariants hold throughout. Text is parsed once per distinct value, not once per row. After
training, a parsed value depends only on its cell, its `ColumnSpec` and its file's locale, never
on the other rows of its batch.
"""
