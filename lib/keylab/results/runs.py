"""What a result keeps, as typed records. Saved files hold these under the same names."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Literal, NotRequired, TypedDict

HAZARDS = ("race", "crash", "resend")
WEIGHED = ("race", "crash", "growth", "resend")  # by a verdict, in this order
ACCEPTABLE = ("difference", *WEIGHED)
# This ends a sentence, and begins advice to whoever called keylab. Reports leave the advice out.
HINT = ". Hint: "
NONE_FOUND = "the search found no failure"  # the end of the evidence, if the search was complete
Proof = Literal["shape", "scenarios"]  # what makes a hazard True: in `bench`, and in `compare`
Safety = dict[str, bool | None]  # whether each hazard is survived; None if not shown either way
WORST_FIRST = (False, None, True)
Samples = dict[str, list[float]]  # by metric
Curve = list[tuple[int, int]]  # a hash table's entries and bytes, over one doubling


def least_safe(several: Iterable[Safety]) -> Safety:
    """For each hazard, the worst of the outcomes."""
    outcomes = list(several)
    return {
        hazard: min((each.get(hazard) for each in outcomes), key=WORST_FIRST.index, default=True)
        for hazard in HAZARDS
    }


def without_hint(text: str) -> str:
    said, mark, _ = text.partition(HINT)
    return f"{said}." if mark and text.endswith(".") else said


def plural(item: str) -> str:
    return re.sub(r"(?<=[^aeiou])y$", "ie", re.sub(r"(s|x|ch|sh)$", r"\1e", item)) + "s"


class ServerFacts(TypedDict):
    version: str
    allocator: str
    nodes: int | None
    limits: dict[str, int]
    config: NotRequired[dict[str, str]]  # the settings that were asked for


class Origin(TypedDict):
    """Where and when figures were taken."""

    servers: dict[str, ServerFacts]
    cpu: str
    date: str
    keylab: str
    redis_py: str


@dataclass
class Difference:
    """A history after which some layouts give one answer, and some another."""

    first: list[str]
    second: list[str]
    story: str

    def parts(self, layouts: Collection[str]) -> bool:
        return bool({*self.first} & {*layouts} and {*self.second} & {*layouts})


class Setup(Origin):
    job: str
    item: str  # such as "user", as in "memory per user"
    size_unit: str
    operations: list[str]  # [""] if only memory was measured
    smallest_sample: int  # per shard; a smaller one is in compact encodings, and misleads
    seed: int
    notes: NotRequired[list[str]]
    cautions: NotRequired[list[str]]  # notes that every verdict repeats
    proof: NotRequired[Proof]  # "scenarios" if it is absent
    differences: NotRequired[list[Difference] | None]  # None if no histories were compared
    commands: NotRequired[dict[str, str]]  # by layout: how to make it, and what it sends
    commands_size: NotRequired[int]  # the size that those were written for
    constant_time: NotRequired[bool]  # each operation touches one item, whatever the size


@dataclass
class Memory:
    items: float
    node_bytes: list[int]
    encodings: dict[str, int]  # keys of each
    tables: list[int]  # entries of each growing hash table
    largest_key_bytes: int  # among the growing collections
    table_kinds: list[str] = field(default_factory=list)  # keys, expires, set, hash or zset
    growth_curves: dict[str, Curve] = field(default_factory=dict)  # by kind of table
    slot_bytes: dict[str, float] = field(default_factory=dict)  # of a slot in use, by kind
    clustered: bool = False
    string_bytes: int = 0  # their total length, if the data is only a few strings, such as bitmaps
    extra_per_item: list[tuple[int, float]] = field(default_factory=list)  # longer ids, by size
    error: float = 0  # the share by which the true figure may lie to either side
    # If the items were made from a sample of real ones: its size, and the error due to sampling.
    items_read: int = 0
    sampling_error: float = 0
    compact_keys: int = 0  # in encodings that have a limit, such as listpack
    compact_bytes: int = 0
    longest_string: tuple[int, int] = (0, 0)  # its length, and a 16-bit checksum of its key
    string_limit: int = 512 * 2**20  # the longest that the server takes
    # For each type with keys that are not in a compact encoding, the entries of the longest.
    outgrown: dict[str, int] = field(default_factory=dict)

    @property
    def total(self) -> int:
        return sum(self.node_bytes)


@dataclass
class Load:
    """One operation repeated by several callers, and what other clients waited meanwhile."""

    clients: int
    calls_per_second: float
    p50_us: float
    p99_us: float
    round_trips_under_load: float
    server_busy: float
    limited_by: Literal["server", "clients", "cores"]
    neighbour_p50_us: float
    neighbour_p99_us: float
    neighbour_max_us: float
    idle_p50_us: float
    idle_p99_us: float
    idle_max_us: float
    timeline: list[tuple[float, float]]  # seconds since the callers began, and the longest wait
    paused_us: float = 0  # time in which the neighbour was not running; left out of its waits


@dataclass
class Growth:
    """What one operation still adds to memory when it is called again and again on one item."""

    bytes_per_call: float | None  # None if it could not be measured
    calls: int  # that had been made before the measuring began
    reason: str = ""  # why there is no figure, or none to rely on
    in_turn: float = 0  # the bytes that a turn of all writing operations adds, if none grows alone
    cut_short: bool = False  # whether the calls ended early, so that no proof can rest on them

    @property
    def stops(self) -> bool | None:
        if self.in_turn:
            return False
        return None if self.reason else not self.bytes_per_call


@dataclass
class Run:
    """One layout, on one kind of server, at one size."""

    layout: str
    server: str
    size: int
    status: Literal["ok", "wrong", "fails", "left out"]
    reason: str
    colour: int
    memory: Memory | None
    samples: dict[str, Samples]  # by operation
    safety: Safety
    pitfall: str
    drawback: str = ""
    summary: str = ""  # what the layout is, in a line
    awkward: bool = False  # worth picking only for a large saving
    max_size: int | None = None
    shards: int = 1
    safety_by_operation: dict[str, Safety] = field(default_factory=dict)
    smaller: Memory | None = None  # a load of fewer items, to show how memory grows
    answer_errors: dict[str, float] = field(default_factory=dict)  # the largest, by operation
    loads: dict[str, Load] = field(default_factory=dict)  # by operation
    growth: dict[str, Growth] = field(default_factory=dict)  # by operation
    # By operation, if some item is clearly slower than the median: its stall, in microseconds.
    slowest_stalls: dict[str, float] = field(default_factory=dict)
    # By operation, under `bench`: the round trips of each call, on the same items in every run.
    round_trips: dict[str, list[int]] = field(default_factory=dict)
    ttl_share: float | None = None  # of its keys; None if it has none
    # By hazard: the shortest counterexample if the layout fails it, or the reason if it is unknown.
    evidence: dict[str, str] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return f"{self.layout} ({self.server})" if self.server else self.layout

    @property
    def counterexamples(self) -> dict[str, str]:
        """By hazard, the story of each one that the layout fails."""
        return {
            hazard: f"{self.name} does not survive a {hazard} {story}"
            for hazard, story in self.evidence.items()
            if self.safety.get(hazard) is False
        }

    def outcomes(self, operations: Collection[str]) -> Safety:
        """The worst outcome of each hazard in these operations, growth included."""
        growth = [self.growth[name].stops if name in self.growth else None for name in operations]
        safety = least_safe(self.safety_by_operation.get(name, self.safety) for name in operations)
        return safety | {"growth": min(growth, key=WORST_FIRST.index, default=None)}

    def withdraw(self, status: Literal["wrong", "fails", "left out"], reason: str) -> None:
        """Take the layout out of the comparison. It keeps this reason, and no figures."""
        self.status, self.reason, self.memory, self.ttl_share = status, reason, None, None
        self.samples, self.loads, self.answer_errors, self.growth = {}, {}, {}, {}

    def hold_to_max_size(self) -> None:
        if self.status == "ok" and self.max_size and self.size > self.max_size:
            self.withdraw("left out", f"takes a size of at most {self.max_size:,}")
