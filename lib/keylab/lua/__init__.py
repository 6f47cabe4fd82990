"""Lua scripts, kept in files beside the layouts that run them."""

import hashlib
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar

from redis.exceptions import NoScriptError, ResponseError

from keylab.errors import WrongType
from keylab.layout import Client, patiently

SHARED = Path(__file__).parent
INCLUDE = re.compile(r"^-- include (\S+)\n", re.MULTILINE)
BACKTRACE = re.compile(r" script: \w{40}.*|\nstack traceback.*", re.DOTALL)


class Script:
    """A script that is run by its hash, and sent in full only when the server lacks it.

    A line `-- include NAME` is replaced by that file, from the same folder or from this one.
    """

    _names: ClassVar[dict[bytes, str]] = {}

    def __init__(self, beside: str, name: str) -> None:
        path = Path(beside).parent / name

        def included(line: re.Match[str]) -> str:
            own = path.with_name(line[1])
            return (own if own.exists() else SHARED / line[1]).read_text("utf-8")

        self.name = path.name
        self.own_source = path.read_text("utf-8")
        self.source = INCLUDE.sub(included, self.own_source)
        self.sha = hashlib.sha1(self.source.encode()).hexdigest()
        self._names[self.sha.encode()] = self._names[self.source.encode()] = self.name

    @classmethod
    def name_of(cls, sha_or_source: bytes) -> str | None:
        return cls._names.get(sha_or_source)

    def request(self, keys: Sequence[Any], *args: Any) -> Callable[[Client], Any]:
        """This call, ready to be made on a client or a pipeline."""
        return lambda r: self(r, keys, *args)

    def __call__(self, r: Client, keys: Sequence[Any], *args: Any) -> Any:
        rest = (len(keys), *keys, *args)

        def run() -> Any:
            try:
                return r.execute_command("EVALSHA", self.sha, *rest)
            except NoScriptError:
                # Unlike SCRIPT LOAD and a retry, this leaves no gap for another SCRIPT FLUSH.
                return r.execute_command("EVAL", self.source, *rest)

        try:
            return patiently(run)
        except ResponseError as error:
            _, found, detail = str(error).partition("WRONGTYPE")
            if found:
                raise WrongType(found + BACKTRACE.sub("", detail)) from None
            raise
