"""Play a history of the bot's events through a reminder pool."""

from datetime import datetime, timedelta
from typing import Any

import pandas as pd

DAY = timedelta(days=1)


def replay(pool: Any, events: pd.DataFrame) -> list[tuple[datetime, str]]:
    """Play the events in order, claim due users each midnight, and return every reminder sent."""
    reminders = []
    midnight = events["time"].min().ceil("D").to_pydatetime()
    for at, user, event in events.sort_values("time", kind="stable").itertuples(index=False):
        while midnight <= at:
            reminders += [(midnight, due) for due in sorted(pool.claim_due(midnight, len(events)))]
            midnight += DAY
        if event == "visit":
            pool.visit(user, at.to_pydatetime())
        else:
            pool.convert(user)
    return reminders
