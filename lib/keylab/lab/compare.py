"""`compare`: check a job's layouts against its model, explore them, and measure the right ones."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from itertools import islice
from types import ModuleType
from typing import Any

from keylab.arguments import listed
from keylab.job import Call, Job, Trial, Workload, find_job
from keylab.lab.check import check_on, mismatch, missing_commands
from keylab.lab.contest import Contest
from keylab.lab.forks import CORES, forked
from keylab.lab.hazards.findings import Survival
from keylab.lab.hazards.scenarios import survival
from keylab.lab.layouts.entries import Entry, Launch, enter, launches_of
from keylab.lab.layouts.failures import WrongAnswer
from keylab.lab.layouts.loading import load
from keylab.lab.timing.stopwatch import CallCosts, Series, Stopwatch
from keylab.layout import Layout
from keylab.servers.processes import Binary
from keylab.shards import Sharded
from keylab.show.result import Result

CHECK_SEQUENCES = 20
ROUNDS, EXTRA_ROUNDS = 15, 10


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
    rounds: int | None = None,
    budget: float = 0.4,
) -> Result:
    """Measure rival layouts of one job, each on a fresh server of its own.

    `job` is a package of `keylab.jobs`, or a `Job`. It supplies the defaults for `layouts`, `sizes`
    and `operations`. `config`, `binary` and `nodes` (for a cluster) choose the server. `servers`
    compares several, as in {"old": {"binary": ...}, "new": {"binary": ...}}.

    An operation is sampled once in each of `rounds`, or less often if that would take more than
    `budget` seconds. By default there are 15 rounds, and up to 25 while it is unclear which layout
    is the quickest. `seed` fixes the data and the order of turns. `safety=False` skips the
    search for races, crashes and resends.
    """
    chosen = [] if layouts is None else listed(layouts, "layouts")
    job = find_job(job, chosen)
    chosen = chosen or listed(job.layouts, "layouts")
    timed = listed(job.operations if operations is None else operations, "operations")
    if unknown := [name for name in timed if name not in job.operations]:
        raise ValueError(
            f"{job.name} has no operation {unknown[0]!r}, only {', '.join(job.operations)}"
        )
    launches = launches_of(Launch({**job.config, **(config or {})}, binary, nodes, {}), servers)
    colours = list(dict.fromkeys([*job.palette, *job.layouts, *chosen]))
    entries = [
        entry
        for layout in chosen
        for entry in enter(layout, layout.__name__, colours.index(layout), launches)
    ]
    contest = JobContest(job, timed, safety, seed, ROUNDS if rounds is None else rounds, budget)
    contest.extra_rounds = EXTRA_ROUNDS if rounds is None else 0
    return contest.run(entries, job.sizes if sizes is None else sizes)


class JobContest(Contest):
    """Each layout is a class. The job supplies the data, the calls and the right answers."""

    def __init__(self, job: Job, operations: list[str], safety: bool, *sampling: Any) -> None:
        super().__init__(*sampling)
        self.job, self.safety, self.operations = job, safety, list(dict.fromkeys(operations))
        self.name, self.item, self.size_unit = job.name, job.item, job.size_unit
        self.smallest_sample = job.smallest_sample

    def items(self, size: int) -> int:
        return self.job.workload(size, self.seed).item_count

    def admit(self, entry: Entry) -> None:
        r, layout, run = entry.r, entry.layout, entry.run
        run.max_size, run.pitfall, run.drawback = layout.max_size, layout.pitfall, layout.drawback
        if lacking := missing_commands(r, self.job.needs(layout)):
            run.withdraw("left out", lacking)
        elif found := check_on(r, self.job, layout, CHECK_SEQUENCES, self.seed).counterexample:
            run.withdraw("fails" if found.raised else "wrong", found.summary)

    def explore(self, entries: list[Entry], stack: ExitStack) -> None:
        """The searches run while the first size is loaded, and end before anything is timed."""
        self._searched = entries if self.safety else []
        searches = [
            partial(survival, self.job, each.layout, each.launch.config, each.launch.binary)
            for each in self._searched
        ]
        # With two to a core, a long search that comes last is not left to run alone.
        self._searches = stack.enter_context(forked(searches, 2 * CORES))
        self._searches.start()

    @cached_property
    def _survivals(self) -> dict[str, Survival]:
        names = [entry.run.name for entry in self._searched]
        return dict(zip(names, self._searches.results(), strict=True))

    def measure(self, entries: list[Entry], bar: Any) -> None:
        bar.set_description("exploring")
        for run in (entry.run for entry in entries if entry.run.name in self._survivals):
            run.safety, run.safety_by_operation, run.evidence = self._survivals[run.name]
        super().measure(entries, bar)

    def load(self, entry: Entry, size: int) -> Workload:
        workload = self.job.workload(size, self.seed)
        load(entry.r, self.job.build(entry.layout, entry.r), workload)
        return workload

    def prepare(self, entries: list[Entry]) -> None:
        for entry in entries:
            with entry.recording_failure():
                layout = self.job.build(entry.layout, entry.r)
                if isinstance(layout, Sharded):
                    entry.run.shards = len(layout.shard_prefixes())
                timer = TrialTimer(self.job, layout, entry.loaded)
                for name in self.operations:
                    sample = partial(timer.sample, entry.loaded.trials(name))
                    entry.series[name] = Series(sample, entry.run.size, self.rounds, self.budget)


class TrialTimer:
    """Times a loaded layout's trials. Answers are judged and data restored outside the timer."""

    def __init__(self, job: Job, layout: Layout, workload: Workload) -> None:
        self.job, self.layout, self.workload = job, layout, workload
        self.stopwatch = Stopwatch(layout.r)
        self.several_are_right = type(job).expected is not Job.expected
        self.unplayed: list[tuple[Call, Any]] = []  # calls not yet made on the model

    def sample(self, trials: Iterator[Trial], count: int) -> CallCosts:
        batch = list(islice(trials, count))
        timed = self.stopwatch.time([partial(each.call.on, self.layout) for each in batch])
        for trial, answer in zip(batch, timed.answers, strict=True):
            problem = mismatch(answer, trial.answer)
            self._note(trial.call, answer)
            if problem and self.several_are_right:
                problem = mismatch(answer, self._models_answer())
            if problem:
                raise WrongAnswer(f"{trial.call} {problem}")
        for call in (call for trial in batch for call in trial.undo):
            self._note(call, call.on(self.layout))
        return timed.costs

    def _note(self, call: Call, answer: Any) -> None:
        if self.several_are_right:
            self.unplayed.append((call, answer))

    def _models_answer(self) -> Any:
        answers = [self.job.expected(self._model, *played) for played in self.unplayed]
        self.unplayed.clear()
        return answers[-1]

    @cached_property
    def _model(self) -> Any:
        """Filling it is slow, so that waits until an answer differs from the trial's."""
        model, fresh = self.job.model(), self.job.workload(self.workload.size, self.workload.seed)
        for item in fresh.items():
            fresh.add(model, item)
        return model
