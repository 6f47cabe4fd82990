"""The steps of a schedule, told as a numbered story."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from keylab.servers.wire import Request, Wording

RUNS, DIES_BEFORE, DIES_AFTER, LOST = "runs", "dies before", "dies after", "reply lost"
TRIES_ON, STUCK, EXPIRES, LATE, TIMER_ENDS = "tries on", "stuck", "expires", "late", "timer ends"
TIME = "(time)"  # who takes the step in which a key expires
NO_REPLY_YET = "(blocks)"
# What may differ between replays: tokens, Unix times and ISO times. A pickle or a MessagePack
# record may hold those too, so it is masked whole. Its first byte can never begin UTF-8 text.
VOLATILE = re.compile(rb"(?s)\A[\x80-\xbf].*|[\w-]{16,}|\d{10,}(\.\d+)?|\d\d:\d\d:\d\d(\.\d+)?")

Place = tuple[tuple[str, int], ...]  # a call stack, as files and lines


@dataclass(slots=True)
class TakenStep:
    client: str
    requests: list[Request]  # one command or script, or MULTI to EXEC; for an expiry, the key
    fate: str
    depth: int  # how many choices led here, its own included
    reply: Any = None
    changed: bool = False  # whether it changed the data
    connection: Any = field(default=None, compare=False, repr=False)
    place: Place = ()  # where it was sent from; recorded only if it changed nothing
    version: int = 0  # of the data before this step
    times: int = 1  # how many equal tries of a polling loop it stands for
    task: Any = None  # of an asyncio client
    task_number: int = 0  # 0 for the client's own function

    @property
    def who(self) -> str:
        return f"{self.client}, task {self.task_number}" if self.task_number else self.client

    def told(self, wording: Wording) -> tuple[str, str]:
        """What was sent, and its reply or its fate."""
        sent = "; ".join(map(wording.request, self.requests))
        reply = f"→ {wording.reply(self.reply)}"
        outcomes = {
            RUNS: reply,
            DIES_BEFORE: "✗ crashes before sending this",
            DIES_AFTER: f"{reply}, but crashes before it sees that",
            LOST: f"{reply}, but the reply is lost",
            LATE: f"{reply}, but a timeout ends first",
            TIMER_ENDS: "(a sleep or timeout ends)",
            TRIES_ON: f"{reply}, try after try",
            STUCK: "✗ waits for ever",
            EXPIRES: "✗ expires",
        }
        return sent, outcomes[self.fate]


def story(steps: Sequence[TakenStep], fatal: int | None = None) -> str:
    wording = Wording()
    width = max((len(step.who) for step in steps), default=0)
    return "\n".join(
        f"{index + 1:>3}. {step.who:<{width}}  {'  '.join(filter(None, step.told(wording)))}"
        + ("   ◀ fatal" if index == fatal else "")
        for index, step in enumerate(steps)
    )


def masked(word: bytes) -> bytes:
    return VOLATILE.sub(b"*", word)


def masked_requests(requests: list[Request]) -> tuple[tuple[bytes, ...], ...]:
    return tuple(tuple(map(masked, request)) for request in requests)
