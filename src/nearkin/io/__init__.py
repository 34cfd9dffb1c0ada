"""Streaming readers and writers for CSV, TSV, xlsx, Parquet, JSON and JSON Lines.

`table_reader.open_table` detects the format, and its reader yields `RowChunk`s of unparsed cells:
types are inferred later, by `nearkin.tables`. CSV and xlsx share `header_detection` and
`row_filters`, which locate the table among titles and totals and report to a `ReadLog`.
`table_writer.open_output` writes the rows back with new columns. The xlsx and Parquet modules are
imported on first use, because their libraries are slow to import. `media_directory` lists a
directory of media files.
"""
