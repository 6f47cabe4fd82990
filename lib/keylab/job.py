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
    """A few of the awkward ids. Neighbours are the ones that get mistaken for each other."""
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
    """An answer that equals any list of the same items."""

    def __init__(self, items: Iterable[Any]) -> None:
        self.items = list(items)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list) and _tally(other) == _tally(self.items)

    def __repr__(self) -> str:
        return repr(self.items)


def _tally(items: list[Any]) -> Counter[Any]:
    return Counter(frozenset(item.items()) if isinstance(item, dict) else item for item in items)


class Trial(NamedTuple):
    """One call to time, its right answer, and the calls that put the data back afterwards."""

    call: Call
    answer: Any = None
    undo: Sequence[Call] = ()


class Workload(ABC):
    """Seeded data of one size, and the calls to time on it. Each layout gets its own copy."""

    def __init__(self, size: int, seed: int) -> None:
        self.size, self.seed = size, seed
        self.item_count = size  # what memory is divided by
        self.rng = Random(seed)

    @cached_property
    def ids(self) -> "TenDigitIds":
        return TenDigitIds(self.seed)

    @abstractmethod
    def items(self) -> Iterable[Any]:
        """The data to load, made as it is read."""

    @abstractmethod
    def add(self, layout: Any, item: Any) -> None:
        """Store one item through the layout's ordinary methods."""

    @abstractmethod
    def trials(self, operation: str) -> Iterator[Trial]:
        """Endless trials. Up to min(size, 100) in a row may run before any of them is undone."""

    def shuffled(self) -> Iterator[int]:
        """Item numbers, scattered, without a repeat until each has come."""
        index = self.rng.randrange(self.size)
        while True:
            index = (index + 2_654_435_761) % self.size  # This prime exceeds any size we load.
            yield index


class TenDigitIds:
    """Distinct, scattered ten-digit ids, computed from an item's number so that none is stored."""

    ALL, STRIDE = 9 * 10**9, 5_562_305_899  # With no common factor, no id comes twice.

    def __init__(self, seed: int, start: str = "") -> None:
        self.start = start
        self.offset = Random(seed).randrange(self.ALL)

    def __getitem__(self, index: int) -> str:
        return self.between(index, index + 1)[0]

    def first(self, count: int) -> Iterator[str]:
        pages = (self.between(start, min(start + PAGE, count)) for start in range(0, count, PAGE))
        return chain.from_iterable(pages)

    def between(self, first: int, stop: int) -> list[str]:
        import numpy as np  # It is imported late, so that an application need not load it.

        lowest = (self.offset + first * self.STRIDE) % self.ALL
        numbers = (lowest + np.arange(stop - first) * self.STRIDE) % self.ALL + 10**9
        # One format string for the whole page is much quicker than one for each id.
        return (f"{self.start}%d " * len(numbers) % tuple(numbers.tolist())).split()


@dataclass(frozen=True)
class Scenario:
    """A few clients that meet on the same data, and what must hold afterwards.

    A failure counts against the named `operations`, or against all if there are none.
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
    """Something that an application needs done, apart from how Redis holds the data.

    A subclass sets `name`, `operations` and `layouts`, and writes the three abstract methods.
    It may also set `item` and `size_unit` for charts, the default `sizes`, the server `config`
    that a layout depends on, and the `errors` that count as answers.
    """

    name: str
    operations: Sequence[str]  # the first is the one that `value` reads by default
    layouts: Sequence[type[Layout]] = ()
    palette: Sequence[type[Layout]] = ()  # the order of colours, where `layouts` varies
    base: type[Layout] = Layout
    item = "item"  # what memory is given per
    size_unit = "items"  # what a size counts
    sizes: Sequence[int] = (1_000, 10_000, 100_000)
    smallest_sample = 1_000  # per shard; below it, compact encodings would mislead a forecast
    config: Mapping[str, Any] = {}  # server settings that some layout depends on
    errors: tuple[type[Exception], ...] = ()  # exceptions that count as answers

    @abstractmethod
    def model(self) -> Any:
        """A plain Python object with the layouts' methods, which gives the right answers."""

    @abstractmethod
    def random_calls(self, rng: Random) -> Iterator[Call]:
        """Endless calls for `check`. Few distinct ids make calls meet."""

    @abstractmethod
    def workload(self, size: int, seed: int) -> Workload:
        """The data of this size, and the calls to time on it."""

    def scenarios(self, build: Build) -> Sequence[Scenario]:
        """What to explore for races, crashes and resends. `build(r)` makes the layout."""
        return ()

    def build(self, layout: type[Layout], r: Client) -> Any:
        """Make the layout. Override it where layouts need more arguments."""
        return layout(r)

    def needs(self, layout: type[Layout]) -> Sequence[str]:
        """The commands that not every server has, and that the layout needs for this job."""
        return as_list(layout.needs)

    def expected(self, model: Any, call: Call, answer: Any) -> Any:
        """The right answer. Override it where several are right, to follow the one given.

        If a timed answer is not its trial's, the model is filled through the workload's `add`, and
        this decides. For a list in any order, the model can return an AnyOrder instead.
        """
        return call.on(model)


def find_job(job: Job | ModuleType, layouts: Sequence[type[Layout]] = ()) -> Job:
    """The job itself, or the one in a package's JOBS that the layouts belong to."""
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
