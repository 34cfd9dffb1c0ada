"""The release number of the installed package."""


def get_version() -> str:
    """Return the version in the package metadata, or "unknown" if nearkin is not installed."""
    from importlib.metadata import PackageNotFoundError, version  # Slow to import.

    try:
        return version("nearkin")
    except PackageNotFoundError:
        return "unknown"
