"""Why the order of SDIFF's arguments matters."""

from collections.abc import Sequence
from itertools import permutations

from keylab import units
from keylab.job import Call, TenDigitIds, Trial
from keylab.lab.loading import stream
from keylab.lab.timing import Stopwatch
from keylab.layout import batched
from keylab.results.stats import estimate
from keylab.show.curves import Curves

SMALL = 1_000


def sdiff_direction(sizes: Sequence[int] = (1_000, 10_000, 100_000), repeats: int = 7) -> Curves:
    """Server time of SDIFFSTORE between 1,000 members and a large set with none in common."""
    curves = Curves(
        ["members of the large set", "count", "log"],
        ["server time of SDIFFSTORE", "duration", "log"],
    )
    for size in sizes:
        with curves.server() as r:
            lengths = {"large": size, "small": SMALL}
            for key, length in lengths.items():
                members = TenDigitIds(0, key).first(length)
                stream(r, (("SADD", key, *batch) for batch in batched(members)))
            stopwatch, undo = Stopwatch(r, r), [Call("delete", "out")]
            for first, second in permutations(lengths):
                trial = Trial(Call("sdiffstore", "out", [first, second]), lengths[first], undo)
                samples = [stopwatch.sample([trial])["server_us"] for _ in range(repeats)]
                curves.add(f"{first} − {second}", size, estimate(samples))
    quick, slow = (
        units.duration(curves.value(name)) for name in ("small − large", "large − small")
    )
    curves.finding = (
        f"SDIFF's cost follows its first set: 1k minus {units.count(max(sizes))} takes {quick}, "
        f"the reverse {slow}"
    )
    return curves
