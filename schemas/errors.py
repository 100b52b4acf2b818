"""The kinds of failure that are not a bug."""


class UserError(Exception):
    """Something only the user can fix. The command prints the message alone and exits with 2."""


class Unavailable(UserError):
    """A server cannot be used just now. A worker waits and tries again; any other command stops."""


class BadRecord(Exception):
    """One record cannot be read as a configured stage needs. It is quarantined and the stream goes on."""

    def __init__(self, message: str, code: str = "input.bad_field") -> None:
        super().__init__(message)
        self.code = code
