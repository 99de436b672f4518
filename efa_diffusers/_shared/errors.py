"""The one error that users are meant to read."""


class UserError(ValueError):
    """An argument, file or model cannot be used. The message names the cause and, where there is one, the fix."""
