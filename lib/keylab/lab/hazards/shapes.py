"""The proof by shape: a call is atomic if it writes in one step, and watched all that it read."""

from collections.abc import Iterable, Sequence
from functools import cache

from redis.crc import key_slot
from redis.exceptions import NoScriptError

from keylab.errors import ServerError
from keylab.explorer.connection import ENDS_WATCH
from keylab.explorer.story import NO_REPLY_YET, TakenStep
from keylab.servers.wire import SideLine

# These touch no data. Any other command counts as a write, unless the server lists it as a read.
BOOKKEEPING = {
    b"MULTI", b"EXEC", b"DISCARD", b"WATCH", b"UNWATCH", b"SCRIPT", b"SELECT", b"PING", b"ECHO",
    b"TIME", b"INFO", b"WAIT", b"WAITAOF", b"CLIENT", b"CLUSTER", b"COMMAND", b"ASKING",
}  # fmt: skip
READ_ONLY_SCRIPTS = {b"EVAL_RO", b"EVALSHA_RO", b"FCALL_RO"}
# These can read keys that they do not name, or a consumer group, whose changes WATCH does not see.
READS_MORE = READ_ONLY_SCRIPTS | {b"SORT_RO", b"XPENDING", b"XINFO"}


def commands(steps: Iterable[TakenStep]) -> set[bytes]:
    return {request[0].upper() for step in steps for request in step.requests} - BOOKKEEPING


def working(steps: Sequence[TakenStep]) -> list[TakenStep]:
    """The steps that touch data. A blocking command counts once, and so does a new script."""
    return [
        step
        for step in steps
        if commands([step])
        and step.reply is not NO_REPLY_YET
        and not isinstance(step.reply, NoScriptError)
    ]


class Shapes:
    """Judges the steps of one call. The server says which commands read, and which keys."""

    def __init__(self, side: SideLine, clustered: bool) -> None:
        self._side, self._clustered = side, clustered
        self._keys_of = cache(self._ask_for_keys)  # Every pair of calls needs them again.
        listed = side.ask("COMMAND", "LIST", "FILTERBY", "ACLCAT", "read")
        self.reads = READ_ONLY_SCRIPTS | {name.upper().partition(b"|")[0] for name in listed}

    def writing(self, steps: Sequence[TakenStep]) -> list[TakenStep]:
        return [step for step in working(steps) if commands([step]) - self.reads]

    def keys(self, steps: Sequence[TakenStep]) -> set[bytes]:
        requests = (request for step in working(steps) for request in step.requests)
        return {key for request in requests for key in self._keys_of(*request)}

    def doubts(self, steps: Sequence[TakenStep]) -> dict[str, str]:
        """For the race and the crash, why this call's shape is no proof, if it is not."""
        writes = self.writing(steps)
        if len(writes) > 1:
            return dict.fromkeys(("race", "crash"), "writes in several steps")
        if self._clustered and len(set(map(key_slot, self.keys(writes)))) > 1:
            return dict.fromkeys(("race", "crash"), "writes to several slots")
        if writes and not self._watched_its_reads(steps, writes[0]):
            return {"race": "writes after a read that WATCH does not guard"}
        for step in working(steps[steps.index(writes[0]) + 1 :]) if writes else ():
            if not (read := self._all_that_it_reads(step)) or read & self.keys(writes):
                return {"race": "reads what it wrote, in a later step"}
        return {}

    def _all_that_it_reads(self, step: TakenStep) -> set[bytes]:
        """Its keys, or none if they are not all that it reads. SCAN names none in any case."""
        return set() if commands([step]) & READS_MORE else self.keys([step])

    def _watched_its_reads(self, steps: Sequence[TakenStep], write: TakenStep) -> bool:
        watched: set[bytes] = set()
        has_read = selected = False
        for step in steps[: steps.index(write)]:
            name, *keys = step.requests[-1]
            selected |= name.upper() == b"SELECT"
            if working([step]):
                has_read, read = True, self._all_that_it_reads(step)
                elsewhere = selected or step.connection.plain.db != write.connection.plain.db
                if elsewhere or not read or not read <= watched:
                    return False
            if step.connection is write.connection and name.upper() == b"WATCH":
                watched.update(keys)
            elif step.connection is write.connection and name.upper() in ENDS_WATCH:
                if has_read:
                    return False
                watched.clear()
        return not has_read or write.requests[-1][0].upper() == b"EXEC"

    def _ask_for_keys(self, *request: bytes) -> list[bytes]:
        try:
            return list(self._side.ask("COMMAND", "GETKEYS", *request))
        except ServerError:  # The command names no key.
            return []
