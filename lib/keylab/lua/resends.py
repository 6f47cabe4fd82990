"""Make a request safe to send twice, as redis-py does by default when a reply is late."""

import os
import secrets
from collections.abc import Sequence
from typing import Any

from keylab.layout import Client
from keylab.lua import Script


def receipt(home: str) -> str:
    """A new key in which one claim leaves its answer, for once.lua."""
    return f"{home}claim:{secrets.token_hex(16)}"


class Stamps:
    """Numbers requests for stamped.lua, which ignores a number that it has seen.

    Each call in progress is a writer with a counter of its own, so Redis keeps one short-lived
    key per concurrent caller, where receipts would keep one per request.
    """

    def __init__(self) -> None:
        self._idle: list[tuple[str, int]] = []
        self._process = os.getpid()

    def run(self, script: Script, r: Client, home: str, keys: Sequence[str], *args: Any) -> Any:
        """Run the script with the writer's key before `keys`, and its number before `args`."""
        if self._process != os.getpid():  # a forked child must not repeat its parent's numbers
            self._idle, self._process = [], os.getpid()
        try:
            writer, number = self._idle.pop()
        except IndexError:
            writer, number = secrets.token_hex(16), 1
        try:
            return script(r, [f"{home}writer:{writer}", *keys], number, *args)
        finally:
            self._idle.append((writer, number + 1))
