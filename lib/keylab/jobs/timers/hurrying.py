"""Let checks and scenarios skip the waiting that timers are about."""

import time
from typing import Any

from keylab.job import Call
from keylab.jobs.timers.notifications import Listening
from keylab.layout import Layout, escape_glob


class Heard(Call):
    """A call on a layout that is listening, if it is the kind that listens."""

    def on(self, target: object) -> Any:
        if isinstance(target, Listening):
            target.listen()
        return super().on(target)


def own_keys(layout: Layout) -> list[Any]:
    return [key for page in layout.scan(escape_glob(layout.prefix) + "*") for key in page]


def notice_expiry(layout: Layout) -> None:
    """Make the server see at once that a TTL of 1 ms has run out, by looking at the keys."""
    time.sleep(0.002)
    own_keys(layout)
