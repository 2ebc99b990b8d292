"""Errors that are the user's to fix. Each message is one sentence, shown with no traceback."""


class InputError(ValueError):
    """An argument, option or marker is wrong."""


class FileError(InputError):
    """A baseline or run file cannot be read or written."""


class WriteError(FileError):
    """A file cannot be written."""

    @classmethod
    def of(cls, what: object, cause: object) -> "WriteError":
        return cls(f"Cannot write {what}: {str(cause).lower()}.")
