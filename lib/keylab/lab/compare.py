"""`compare`: check the layouts, explore them, then measure those that are right."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from types import ModuleType
from typing import Any

from keylab import units
from keylab.arguments import positive
from keylab.errors import TooBig
from keylab.explorer.safety import survives
from keylab.job import Job, find_job
from keylab.lab.capacity import estimate_bytes, require_room
from keylab.lab.check import check_on, missing_commands
from keylab.lab.machine import machine, server_facts
from keylab.lab.measuring import Plan, Rival, measure_size
from keylab.lab.progress import progress_bar
from keylab.layout import Client, Layout
from keylab.servers.cluster import start
from keylab.servers.processes import Binary
from keylab.show.result import Result

CHECK_SEQUENCES = 20


class Interrupted(KeyboardInterrupt):
    """`compare` was interrupted. `.result` holds the sizes that it had finished."""

    def __init__(self, result: Result) -> None:
        super().__init__("the finished sizes are in .result (in a notebook: sys.last_value.result)")
        self.result = result


def compare(
    job: Job | ModuleType,
    layouts: Iterable[type[Layout]] | None = None,
    sizes: Iterable[int | str] | None = None,
    *,
    operations: Sequence[str] | None = None,
    config: Mapping[str, Any] | None = None,
    binary: Binary = None,
    nodes: int | None = None,
    servers: Mapping[str, Mapping[str, Any]] | None = None,
    safety: bool = True,
    seed: int = 0,
    rounds: int = 25,
    budget: float = 0.4,
) -> Result:
    """Measure rival layouts of one job, each on a fresh server of its own.

    `config`, `binary` and `nodes` (for a cluster) choose the server; `servers` names several such
    choices to set side by side. An operation is sampled once in each of `rounds`, or less often if
    that would take more than `budget` seconds. `safety=False` skips the search for races.
    """
    chosen = [] if layouts is None else _listed(layouts, "layouts")
    job = find_job(job, chosen)
    chosen = chosen or _listed(job.layouts, "layouts")
    if repeated := [name for name, n in Counter(c.__name__ for c in chosen).items() if n > 1]:
        raise ValueError(f"two layouts are named {repeated[0]}: give each a name of its own")
    ordered = sorted(
        {*map(units.parse_count, _listed(job.sizes if sizes is None else sizes, "sizes"))}
    )
    timed = _listed(job.operations if operations is None else operations, "operations")
    if unknown := [name for name in timed if name not in job.operations]:
        raise ValueError(
            f"{job.name} has no operation {unknown[0]!r}, only {', '.join(job.operations)}"
        )
    plan = Plan(job, list(dict.fromkeys(timed)), seed, positive(rounds, "rounds"), budget)
    launches = _launches(job, {"config": config, "binary": binary, "nodes": nodes}, servers)

    colours = list(dict.fromkeys([*job.palette, *job.layouts, *chosen]))
    rivals = [
        Rival(layout, name, launch, colours.index(layout))
        for layout in chosen
        for name, launch in launches.items()
    ]
    setup: dict[str, Any] = {
        "job": job.name,
        "item": job.item,
        "size_unit": job.size_unit,
        "operations": plan.operations,
        "smallest_sample": job.smallest_sample,
        "seed": seed,
        "servers": {},
        **machine(),
    }
    runs: list[dict[str, Any]] = []
    with progress_bar(len(rivals) * (1 + 2 * len(ordered))) as bar:
        needed: Counter[int] = Counter()
        for name, launch in launches.items():
            with start(**launch) as r:
                setup["servers"][name] = server_facts(r)
                for rival in (rival for rival in rivals if rival.server == name):
                    bar.set_description(f"checking {rival.layout.__name__}")
                    needed.update(_admit(r, plan, rival, ordered))
                    for size in reversed(ordered):
                        require_room(needed[size], job, size)
        for rival in rivals:
            if safety and rival.status == "ok":
                bar.set_description(f"exploring {rival.layout.__name__}")
                rival.safety = survives(
                    job, rival.layout, rival.launch["config"], rival.launch["binary"]
                )
            bar.update()
        try:
            for size in ordered:
                runs += measure_size(plan, rivals, size, bar)
        except KeyboardInterrupt:
            if not runs:
                raise
            raise Interrupted(Result(setup, runs)) from None
        bar.n = bar.total  # a bar that closes short of its end stays on screen, in red
    return Result(setup, runs)


def _listed(values: Iterable[Any], name: str) -> list[Any]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise TypeError(f"{name} must be a list, as in {name}=[{values!r}]")
    if not (listed := list(values)):
        raise ValueError(f"{name} is empty")
    return listed


def _launches(
    job: Job, shared: dict[str, Any], servers: Mapping[str, Mapping[str, Any]] | None
) -> dict[str, dict[str, Any]]:
    launches = {}
    for name, own in (servers or {"": {}}).items():
        if not isinstance(own, Mapping) or own.keys() - shared.keys():
            raise ValueError(
                f"servers[{name!r}] must be a dict with any of config, binary and nodes"
            )
        config = {**job.config, **(shared["config"] or {}), **(own.get("config") or {})}
        launches[name] = {**shared, **own, "config": config}
    return launches


def _admit(r: Client, plan: Plan, rival: Rival, sizes: list[int]) -> dict[int, float]:
    """Check a rival and set its status. Returns the memory that it will need at each size."""
    if lacking := missing_commands(r, rival.layout) or plan.job.rules_out(rival.layout):
        rival.status, rival.reason = "left out", lacking
    elif found := check_on(r, plan.job, rival.layout, CHECK_SEQUENCES, plan.seed).counterexample:
        rival.status, rival.reason = "fails" if found.raised else "wrong", found.summary
    sizes = [size for size in sizes if rival.run(size)["status"] == "ok"]
    if not sizes:
        return {}
    try:
        needed = estimate_bytes(r, plan.job, rival.layout, sizes[-1], plan.seed)
    except TooBig:
        raise
    except Exception as error:
        rival.status, rival.reason = "fails", f"loading raised {type(error).__name__}: {error}"
        return {}
    return {size: needed * size / sizes[-1] for size in sizes}
