"""keylab's own errors. A bad argument raises a plain ValueError or TypeError instead."""

from redis import ResponseError


class KeylabError(Exception):
    """The base class of keylab's own errors. The message names the cause and the fix."""


class ServerError(KeylabError):
    """No suitable server could be started."""


class MissingExtra(KeylabError, ImportError):
    """A feature needs a package that only one of keylab's extras installs."""


class TooBig(KeylabError, ValueError):
    """The input is past a stated limit, or would not fit in memory."""


class WrongType(KeylabError, ResponseError, TypeError):
    """A key holds a different Redis type from the one that the layout stores there."""


class MissingKey(KeylabError, KeyError):
    """A key that must exist does not."""

    __str__ = Exception.__str__  # KeyError would put the whole message in quotes


class ExploreError(KeylabError):
    """A client cannot be explored, because it blocks, never ends, or acts differently on replay."""


class FormatError(KeylabError, ValueError):
    """Stored data, a saved result or an input file is not in the expected format."""
