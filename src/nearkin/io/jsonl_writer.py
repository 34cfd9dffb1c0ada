"""Writes JSON Lines, or a JSON array with one object on each line."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO

from nearkin.io import output_values
from nearkin.io.json_values import serialize_json
from nearkin.io.output_values import OutputBatch, OutputSchema


@contextmanager
def open_writer(
    sink: IO[bytes], schema: OutputSchema, is_array: bool
) -> Iterator[Callable[[OutputBatch], None]]:
    """Yield the function that writes a batch."""
    converter = output_values.ValueConverter(schema, keep_markers=False)
    write_bytes = output_values.create_escaping_writer(sink, r"\u{:04x}")
    keys = [serialize_json(name).replace("%", "%%") for name in schema.names]
    template = "{" + ", ".join(f"{key}: %s" for key in keys) + "}"
    template, is_first = ",\n" + template if is_array else template + "\n", True

    def write_batch(batch: OutputBatch) -> None:
        nonlocal is_first
        columns = [map(serialize_json, column) for column in converter.convert_batch(batch)]
        text = "".join(map(template.__mod__, zip(*columns, strict=True)))
        if is_array and is_first and text:
            text, is_first = "[" + text.removeprefix(","), False
        write_bytes(text.encode(errors="backslashreplace"))

    yield write_batch
    if is_array:
        write_bytes(b"[]\n" if is_first else b"\n]\n")
