"""Names a parameter in a message as the user passes it: as a Python argument or as an option."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

_NO_VALUE = object()

# None in Python. On the command line: the options whose name does not follow from the parameter's.
_option_names: ContextVar[Mapping[str, str] | None] = ContextVar("option_names", default=None)


@contextmanager
def use_option_names(irregular_names: Mapping[str, str]) -> Iterator[None]:
    """Make `format_parameter` return command-line options inside the block."""
    token = _option_names.set(irregular_names)
    try:
        yield
    finally:
        _option_names.reset(token)


def is_command_line() -> bool:
    """Return whether messages are addressed to a user of the command line."""
    return _option_names.get() is not None


def format_parameter(name: str, value: object = _NO_VALUE) -> str:
    """Return `name`, with `value` if given, in the syntax of the current interface.

    >>> format_parameter("on_invalid", "missing"), format_parameter("learn_distance", True)
    ('on_invalid="missing"', 'learn_distance=True')
    >>> with use_option_names({"k": "-k"}):
    ...     format_parameter("on_invalid", "missing"), format_parameter("k")
    ('--on-invalid missing', '-k')
    """
    irregular_names = _option_names.get()
    if irregular_names is None:
        if value is _NO_VALUE:
            return name
        return f'{name}="{value}"' if isinstance(value, str) else f"{name}={value}"
    option = irregular_names.get(name, "--" + name.replace("_", "-"))
    if value is _NO_VALUE or value is True:
        return option
    return f"{option} {'none' if value is None else value}"
