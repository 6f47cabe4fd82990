"""The steps of a schedule, told as a numbered story."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from keylab.servers.wire import Request, Wording

RUNS, DIES_BEFORE, DIES_AFTER, LOST = "runs", "dies before", "dies after", "reply lost"


@dataclass(slots=True)
class Step:
    client: str
    requests: list[Request]  # one command or script, or MULTI to EXEC
    fate: str
    depth: int  # how many choices led here, its own included
    reply: Any = None

    def told(self, wording: Wording) -> tuple[str, str]:
        """What was sent, and what came of it."""
        sent = "; ".join(map(wording.request, self.requests))
        if self.fate == DIES_BEFORE:
            return sent, "✗ crashes before sending this"
        ending = {
            RUNS: "",
            DIES_AFTER: ", but crashes before it sees that",
            LOST: ", but the reply is lost",
        }
        return sent, f"→ {wording.reply(self.reply)}{ending[self.fate]}"


def story(steps: Sequence[Step], fatal: int | None = None) -> str:
    wording = Wording()
    width = max((len(step.client) for step in steps), default=0)
    return "\n".join(
        f"{index + 1:>3}. {step.client:<{width}}  {'  '.join(step.told(wording))}"
        + ("   ◀ fatal" if index == fatal else "")
        for index, step in enumerate(steps)
    )
