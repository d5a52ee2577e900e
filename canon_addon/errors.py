"""The errors that the add-on shows to the user."""


class OperationError(Exception):
    """An operation failed and left the scene unchanged. The message names the cause."""


class EngineError(OperationError):
    """The engine is unusable, so the remaining assets are not attempted."""
