"""Lua scripts, kept in files beside the layouts that run them."""

import hashlib
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from redis import RedisCluster
from redis.exceptions import NoPermissionError, NoScriptError, ResponseError

from keylab.arguments import as_list
from keylab.errors import WrongType
from keylab.layout import Client, waiting_for_slot

SHARED = Path(__file__).parent
INCLUDE = re.compile(r"^-- include (\S+)\n", re.MULTILINE)
BACKTRACE = re.compile(r" script: (?:\w{40}|on @).*|\nstack traceback.*", re.DOTALL)
CALL = re.compile(r"(?:redis\.call\(|read\('\w+', )'([A-Z]+)'")
# How many arguments permitted.lua passes when it asks the ACL about a command. On newer servers,
# acl_check_cmd rejects a wrong number. Commands that are not listed here accept three.
ARGUMENTS = {
    "GET": 1, "HGET": 2, "HGETALL": 1, "HKEYS": 1, "HLEN": 1, "PERSIST": 1, "PEXPIRETIME": 1,
    "PTTL": 1, "SCARD": 1, "SMEMBERS": 1, "TYPE": 1, "ZCARD": 1, "ZSCORE": 2,
}  # fmt: skip
SCRIPT_NAMES: dict[bytes, str] = {}  # the file of each script, by its SHA-1 and by its source


class Script:
    """A Lua script that is run with EVALSHA, and sent in full only if the server does not have it.

    A line `-- include NAME` is replaced by that file, taken from the script's own folder or else
    from keylab/lua. If permitted.lua is included first, the script runs only when the ACL allows
    every command that it calls. A `read_only` script also works for a user who may only read its
    keys.
    """

    def __init__(self, beside: str, name: str, *, read_only: bool = False) -> None:
        self.path = Path(beside).parent / name
        self.name, self.read_only = self.path.name, read_only
        self.includes: list[Path] = []

        def included(line: re.Match[str]) -> str:
            own = self.path.with_name(line[1])
            self.includes.append(own if own.exists() else SHARED / line[1])
            return self.includes[-1].read_text("utf-8")

        source = INCLUDE.sub(included, self.path.read_text("utf-8"))
        commands = [
            f"{name} = {ARGUMENTS.get(name, 3)}" for name in sorted({*CALL.findall(source)})
        ]
        self.source = source.replace("__COMMANDS__", ", ".join(commands))
        self.sha = hashlib.sha1(self.source.encode()).hexdigest()
        SCRIPT_NAMES[self.sha.encode()] = SCRIPT_NAMES[self.source.encode()] = self.name

    def request(self, keys: Sequence[Any], *args: Any) -> Callable[[Client], Any]:
        """Return a function that runs the script with these arguments on a client or a pipeline."""
        return lambda r: self(r, keys, *args)

    def __call__(self, r: Client, keys: Sequence[Any], *args: Any) -> Any:
        try:
            return waiting_for_slot(lambda: self._run_as_permitted(r, as_list(keys), args))
        except ResponseError as error:
            _, found, detail = str(error).partition("WRONGTYPE")
            if found:
                raise WrongType(found + BACKTRACE.sub("", detail)) from None
            raise

    def _run_as_permitted(self, r: Client, keys: Sequence[Any], args: Sequence[Any]) -> Any:
        arguments = (len(keys), *keys, *args)
        try:
            return self._run(r, "", *arguments)
        except NoPermissionError:
            if not self.read_only:
                raise
        # The user may have read access only, so try the read-only variant. A cluster client could
        # send that to a stale replica, so name the primary.
        if isinstance(r, RedisCluster):
            return self._run(r, "_RO", *arguments, target_nodes=r.get_node_from_key(keys[0]))
        return self._run(r, "_RO", *arguments)

    def _run(self, r: Client, variant: str, *args: Any, **options: Any) -> Any:
        try:
            return r.execute_command("EVALSHA" + variant, self.sha, *args, **options)
        except NoScriptError:
            # Unlike SCRIPT LOAD and a retry, this leaves no gap for another SCRIPT FLUSH.
            return r.execute_command("EVAL" + variant, self.source, *args, **options)
