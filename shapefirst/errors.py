"""The error that commands show as a message."""


class InputError(ValueError):
    """A file, option or config value that the user has to correct."""
