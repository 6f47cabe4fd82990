"""Which failures a worker waits out."""

from redis import exceptions

from keylab.errors import FormatError, WrongType
from keylab.jobs.timers.base import log
from keylab.layout import FAILURES

PERMANENT_ERRORS = (exceptions.AuthenticationError, FormatError, WrongType)


def log_or_raise(error: Exception) -> None:
    """For a worker that will try again: name the cause, or raise it if waiting cannot help."""
    if isinstance(error, PERMANENT_ERRORS):
        raise error
    if isinstance(error, exceptions.ResponseError):
        log.error("Redis refused a request, which will be tried again: %s", error)
    elif isinstance(error, FAILURES):
        log.warning("Redis is unavailable, and will be tried again: %s", error)
    else:
        log.error("The work failed, and will be tried again", exc_info=error)
