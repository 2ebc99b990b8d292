"""Errors that are the user's to fix. Each message is one sentence, shown with no traceback."""


class InputError(ValueError):
    """An argument, option or marker is wrong."""


class FileError(InputError):
    """A baseline or run file cannot be read or written."""
