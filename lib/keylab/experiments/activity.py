"""What a TTL costs, what an unswept index costs, and DEL against UNLINK."""

from collections.abc import Sequence
from datetime import timedelta
from functools import partial
from itertools import product

from keylab import units
from keylab.arguments import unix_ms
from keylab.job import Call, TenDigitIds, Trial
from keylab.jobs.activity.job import Activity
from keylab.jobs.activity.pitfalls import NeverSwept
from keylab.jobs.activity.recommended import Indexed
from keylab.jobs.activity.rivals import LOGIN
from keylab.jobs.activity.workload import NOON
from keylab.lab.loading import stream
from keylab.lab.memory import bytes_of, measure_memory
from keylab.lab.timing import Stopwatch
from keylab.layout import Client, batched
from keylab.results.stats import estimate
from keylab.show.curves import Curves

IDS = TenDigitIds(0)


def ttl_memory(sizes: Sequence[int] = (1_000, 10_000, 100_000)) -> Curves:
    curves = Curves(["keys", "count", "log"], ["memory per login key", "memory", "linear"])
    at = unix_ms(NOON)
    with curves.server() as r:
        for size in sizes:
            for series, expiry in {"with a TTL": ("EX", 3600), "without": ()}.items():
                commands = (("SET", user + LOGIN, at, *expiry) for user in IDS.first(size))
                curves.add(series, size, bytes_of(r, commands) / size)
    without = curves.value("without")
    extra = curves.value("with a TTL") - without
    curves.finding = (
        f"At {units.count(max(sizes))} keys, a TTL adds {units.memory(extra)} to a key of "
        f"{units.memory(without)}"
    )
    return curves


def churn(hours: Sequence[int] = (1, 6, 12, 24), logins_per_hour: int = 300) -> Curves:
    """Memory after so many hours in which every login is by someone new."""
    curves = Curves(["hours of logins", "count", "linear"], ["memory", "memory", "linear"])
    curves.colours = {"Indexed": Activity.layouts.index(Indexed), "NeverSwept": 7}

    def log_in(r: Client, layout: type[Indexed], logins: int) -> None:
        tracker = layout(r)
        for index, user in enumerate(IDS.first(logins)):
            tracker.login(user, NOON + timedelta(hours=index / logins_per_hour))

    with curves.server() as r:
        for layout, span in product((NeverSwept, Indexed), hours):
            logins = span * logins_per_hour
            memory = measure_memory(r, partial(log_in, r, layout, logins), logins)
            curves.add(layout.__name__, span, memory.total)
    swept, unswept = (units.memory(curves.value(name)) for name in ("Indexed", "NeverSwept"))
    curves.finding = (
        f"After {max(hours)} hours of {logins_per_hour:,} new users an hour, "
        f"the index holds {swept} if swept and {unswept} if not"
    )
    return curves


def del_against_unlink(sizes: Sequence[int] = (1_000, 10_000, 100_000), repeats: int = 5) -> Curves:
    curves = Curves(["members of the deleted set", "count", "log"], ["stall", "duration", "log"])
    with curves.server(
        {"lazyfree-lazy-user-del": False}
    ) as r:  # Valkey's default makes DEL an UNLINK
        stopwatch = Stopwatch(r, r)
        for size in sizes:
            stalls: dict[str, list[float]] = {"DEL": [], "UNLINK": []}
            for command in list(stalls) * repeats:
                stream(r, (("SADD", "likers", *batch) for batch in batched(IDS.first(size))))
                trial = Trial(Call("execute_command", command, "likers"), 1)
                stalls[command].append(max(stopwatch.sample([trial])["stall_us"], 1))
            for command, samples in stalls.items():
                curves.add(command, size, estimate(samples))
    blocking, lazy = (units.duration(curves.value(command)) for command in ("DEL", "UNLINK"))
    curves.finding = (
        f"Deleting a set of {units.count(max(sizes))} members stalls the server {blocking} with "
        f"DEL and {lazy} with UNLINK"
    )
    return curves
