"""The public exceptions and warnings."""

import contextlib
import os
import warnings

# A context manager of this package warns from inside `contextlib`.
_SKIPPED_PREFIXES = os.path.dirname(__file__) + os.sep, contextlib.__file__.removesuffix(".py")


class InputError(ValueError):
    """Invalid data or an invalid parameter. The message names the cause."""


class ModelFileError(InputError):
    """A file that is not a model, is corrupt, or was saved by a newer version of nearkin."""


class LeakWarning(UserWarning):
    """A column almost determines the target (target leakage), so scores may be optimistic."""


class OutlierWarning(UserWarning):
    """Some regression targets look like data entry errors, and their rows do not vote."""


def warn_user(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning that is attributed to the first caller outside this package."""
    warnings.warn(message, category, skip_file_prefixes=_SKIPPED_PREFIXES)
