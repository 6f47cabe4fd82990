"""What the lab needs to know about a job: its model, its workload and its scenarios."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from itertools import chain
from random import Random
from types import ModuleType
from typing import Any, NamedTuple

from keylab.arguments import as_list
from keylab.layout import PAGE, Client, Layout

# Ids that break careless key names, patterns and number conversions.
AWKWARD_IDS = ("a", "a:b", "4*", "42", "43", "007", "7", "[x]", "1", "1_2", "Zoë 李")


def confusable_ids(rng: Random, count: int = 4) -> list[str]:
    """Pick a few adjacent ids from AWKWARD_IDS, where easily confused ids stand side by side."""
    first = rng.randrange(len(AWKWARD_IDS))
    return list(AWKWARD_IDS * 2)[first : first + count]


class Call:
    """A method call that can be made on a layout or on the model: Call("convert", "42")."""

    def __init__(self, method: str, *args: Any) -> None:
        self.method, self.args = method, args

    def on(self, target: object) -> Any:
        return getattr(target, self.method)(*self.args)

    def __repr__(self) -> str:
        shown = (
            str(arg) if isinstance(arg, datetime | timedelta) else repr(arg) for arg in self.args
        )
        return f"{self.method}({', '.join(shown)})"


class AnyOrder:
    """An expected answer that equals any list of the same items, whatever their order."""

    def __init__(self, items: Iterable[Any]) -> None:
        self.items = list(items)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list) and _tally(other) == _tally(self.items)

    def __repr__(self) -> str:
        return repr(self.items)


def _tally(items: list[Any]) -> Counter[Any]:
    return Counter(frozenset(item.items()) if isinstance(item, dict) else item for item in items)


class Trial(NamedTuple):
    """One call to time, its expected answer, and the calls that restore the data afterwards."""

    call: Call
    answer: Any = None
    undo: Sequence[Call] = ()


class Workload(ABC):
    """Seeded data of one size, and the calls to time on it. Each layout gets its own copy."""

    def __init__(self, size: int, seed: int) -> None:
        self.size, self.seed = size, seed
        self.item_count = size  # Memory is divided by this to give bytes per item.
        self.rng = Random(seed)

    @cached_property
    def ids(self) -> "TenDigitIds":
        return TenDigitIds(self.seed)

    @abstractmethod
    def items(self) -> Iterable[Any]:
        """Generate the data to load, one item at a time."""

    @abstractmethod
    def add(self, layout: Any, item: Any) -> None:
        """Store one item through the layout's ordinary methods."""

    @abstractmethod
    def trials(self, operation: str) -> Iterator[Trial]:
        """Yield trials without end. Up to min(size, 100) may run before any of them is undone."""

    def shuffled(self) -> Iterator[int]:
        """Yield item numbers in a scattered order. None repeats until all have been yielded."""
        index = self.rng.randrange(self.size)
        while True:
            # The step is a prime larger than any size that is loaded, so it reaches every index.
            index = (index + 2_654_435_761) % self.size
            yield index


class TenDigitIds:
    """Distinct, scattered ten-digit ids. Each is computed from its item's number, not stored."""

    ALL, STRIDE = 9 * 10**9, 5_562_305_899  # They share no factor, so no id repeats.

    def __init__(self, seed: int, start: str = "") -> None:
        self.start = start
        self.offset = Random(seed).randrange(self.ALL)

    def __getitem__(self, index: int) -> str:
        return self.between(index, index + 1)[0]

    def first(self, count: int) -> Iterator[str]:
        pages = (self.between(start, min(start + PAGE, count)) for start in range(0, count, PAGE))
        return chain.from_iterable(pages)

    def between(self, first: int, stop: int) -> list[str]:
        import numpy as np  # Imported here, so that applications need not load numpy.

        lowest = (self.offset + first * self.STRIDE) % self.ALL
        numbers = (lowest + np.arange(stop - first) * self.STRIDE) % self.ALL + 10**9
        # One format string for the whole page is much quicker than one for each id.
        return (f"{self.start}%d " * len(numbers) % tuple(numbers.tolist())).split()


@dataclass(frozen=True)
class Scenario:
    """A few clients that work on the same data at once, and what must be true afterwards.

    If the scenario fails, a verdict holds that against the named `operations`, or against every
    operation if none is named.
    """

    name: str
    setup: Callable[[Client], object]
    clients: Sequence[Callable[[Client], object]]
    invariant: Callable[[Client, Any], object]
    operations: Sequence[str] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "operations", tuple(as_list(self.operations)))


Build = Callable[[Client], Any]


class Job(ABC):
    """Something that an application needs done, described without saying how Redis stores the data.

    A subclass sets `name`, `operations` and `layouts`, and implements the three abstract methods.
    It may also set:

    - `item` and `size_unit`: the words that charts use for one item and for a size.
    - `sizes`: the sizes to measure by default.
    - `config`: server settings that one of the layouts depends on.
    - `errors`: exceptions that are valid answers, and so are compared with the model's.
    """

    name: str
    operations: Sequence[str]  # `value` reads the first one by default
    layouts: Sequence[type[Layout]] = ()
    palette: Sequence[type[Layout]] = ()  # fixes each layout's colour, if `layouts` varies
    base: type[Layout] = Layout  # tells the jobs apart, if a package has several
    item = "item"  # as in "bytes per item"
    size_unit = "items"  # as in "10k items"
    sizes: Sequence[int] = (1_000, 10_000, 100_000)
    # The fewest items per shard to forecast from. Below it, compact encodings would mislead.
    smallest_sample = 1_000
    config: Mapping[str, Any] = {}  # server settings that some layout depends on
    errors: tuple[type[Exception], ...] = ()  # exceptions that count as answers

    def __init_subclass__(cls) -> None:
        # `operations = ("read")` lacks a comma, and would be taken for four operations.
        for name in ("operations", "layouts"):
            if isinstance(lone := vars(cls).get(name), str | type):
                setattr(cls, name, (lone,))

    @abstractmethod
    def model(self) -> Any:
        """Return a plain Python object with the layouts' methods that gives the right answers."""

    @abstractmethod
    def random_calls(self, rng: Random) -> Iterator[Call]:
        """Yield calls for `check` without end. Use few distinct ids, so that the calls interact."""

    @abstractmethod
    def workload(self, size: int, seed: int) -> Workload:
        """Return the data of this size, and the calls to time on it."""

    def scenarios(self, build: Build) -> Sequence[Scenario]:
        """Return the scenarios to search for races, crashes and resends.

        `build(r)` makes the layout on the client `r`.
        """
        return ()

    def build(self, layout: type[Layout], r: Client) -> Any:
        """Make the layout. Override this if the job's layouts need more arguments."""
        return layout(r)

    def needs(self, layout: type[Layout]) -> Sequence[str]:
        """List the commands that the layout needs for this job and that some servers lack."""
        return as_list(layout.needs)

    def expected(self, model: Any, call: Call, answer: Any) -> Any:
        """Return the right answer to a call, given the `answer` that the layout gave.

        Override this where several answers are right: if the layout's answer is one of them, update
        the model to match and return it. If only the order of a list may vary, it is enough for the
        model to return an AnyOrder.

        It also settles a timed call whose answer differs from its trial's. The model is then first
        filled with the workload's items.
        """
        return call.on(model)


def find_job(job: Job | ModuleType, layouts: Sequence[type[Layout]] = ()) -> Job:
    """Return the job itself or, given a package, the job in its JOBS that fits the layouts."""
    for layout in layouts:
        if not (isinstance(layout, type) and issubclass(layout, Layout)):
            raise TypeError(f"a layout is a subclass of keylab.Layout, not {layout!r}")
    jobs: Sequence[Job] = [job] if isinstance(job, Job) else getattr(job, "JOBS", ())
    if not jobs:
        raise TypeError(f"expected a Job, or a package such as keylab.jobs.reminders, not {job!r}")
    for candidate in jobs:
        if len(jobs) == 1 or all(issubclass(layout, candidate.base) for layout in layouts):
            return candidate
    bases = " or ".join(candidate.base.__name__ for candidate in jobs)
    raise TypeError(f"the layouts must all subclass the same one of {bases}")
