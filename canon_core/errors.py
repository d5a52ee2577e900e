"""User-facing errors. Their messages name the cause, and front ends show them without a traceback."""


class CanonError(Exception):
    """The base class of errors that the user can correct."""


class AssetError(CanonError):
    """One asset cannot be read, solved or written. Other assets are not affected."""


class UsageError(CanonError):
    """The arguments or the installation are invalid, so no asset can succeed."""
