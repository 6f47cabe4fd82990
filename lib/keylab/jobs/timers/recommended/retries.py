"""Decide which errors a worker retries, and which it raises."""

from redis import exceptions

from keylab.errors import FormatError, WrongType
from keylab.jobs.timers.base import log
from keylab.layout import FAILURES

PERMANENT_ERRORS = (exceptions.AuthenticationError, FormatError, WrongType)


def log_or_raise(error: Exception) -> None:
    """Log an error that the worker will retry, or raise it if retrying cannot help."""
    if isinstance(error, PERMANENT_ERRORS):
        raise error
    if isinstance(error, exceptions.ResponseError):
        log.error("Redis refused a request, which will be tried again: %s", error)
    elif isinstance(error, FAILURES):
        log.warning("Redis is unavailable, and will be tried again: %s", error)
    else:
        log.error("The work failed, and will be tried again", exc_info=error)
