"""Errors that are shown to the user as one message, without a traceback."""


class UsageError(Exception):
    """Bad arguments or configuration, or nothing to check. Exit status 2."""


class NoDagFound(UsageError):
    """`--watch` waits for one."""


class InternalError(Exception):
    """A fault of dagqa's own. Exit status 3."""
