"""The stages of `bench` that come after the measuring: growth, histories and hazards.

Each loads the layouts with a few items and moves the clock, so each runs in forked processes. What
goes wrong here leaves something unproven, and never costs a layout its figures.
"""

from functools import partial
from typing import NamedTuple

from keylab.explorer.watchdog import Stuck
from keylab.lab.answers.histories import Histories
from keylab.lab.checks import Checks
from keylab.lab.forks import side_by_side
from keylab.lab.hazards.functions import survival_of
from keylab.lab.layouts.entries import Entry
from keylab.lab.layouts.failures import explained
from keylab.lab.layouts.habits import Habits, habits_of
from keylab.lab.layouts.player import Load, Player, StillPlayer
from keylab.lab.memory.growth import growth_of
from keylab.results.runs import Difference, Growth, Run

FEW_ITEMS, MOST_ITEMS = 10, 10_000


class Repeated(NamedTuple):
    habits: Habits | None  # None if the layout cannot be repeated on so few items
    growth: dict[str, Growth]
    sent: dict[str, set[bytes]]


class Repeats:
    def __init__(self, entries: list[Entry], runs: list[Run], load: Load, checks: Checks) -> None:
        """`runs` are those of the entries at every size. What is found here holds for them all."""
        self._entries, self._load, self._checks = entries, load, checks
        self._runs = {entry: [r for r in runs if r.name == entry.run.name] for entry in entries}
        # A layout need not be right at a size that nobody asked for, so there is a second choice.
        smallest = min((run.size for run in runs), default=1)
        self._sizes = min(FEW_ITEMS, smallest), smallest if smallest <= MOST_ITEMS else FEW_ITEMS
        self.cautions: list[str] = []

    def measure_growth(self) -> None:
        for n in dict.fromkeys(self._sizes):
            found = side_by_side([partial(self._repeat, entry, n) for entry in self._entries])
            if all(each.habits for each in found):
                break
        self._n = n
        self._repeated = dict(zip(self._entries, found, strict=True))
        for entry, repeated in self._repeated.items():
            entry.sent = repeated.sent
            for run in self._runs[entry]:
                run.growth = repeated.growth

    def _repeat(self, entry: Entry, n: int) -> Repeated:
        player = Player([entry], self._load, n, self._checks.repeat_seconds)
        try:
            with player.running():
                habits = habits_of(player)
                return Repeated(habits, growth_of(player, habits.writers), entry.sent)
        except Stuck:
            unknown = Growth(None, 0, player.too_slow, cut_short=True)
        except Exception as error:
            why = f"it does not work with n={n}: {explained(error)}"
            unknown = Growth(None, 0, why, cut_short=True)
        return Repeated(None, dict.fromkeys(entry.sent, unknown), entry.sent)

    def differences(self, random: set[str]) -> list[Difference]:
        """The operations that turn out to be random are added to `random`."""
        habits: dict[Entry, Habits] = {}
        for entry, repeated in self._repeated.items() if len(self._entries) > 1 else ():
            if repeated.habits:
                habits[entry] = repeated.habits
            else:
                why = next(iter(repeated.growth.values())).reason
                self.cautions.append(f"The histories of {entry.run.name} were not compared: {why}.")
        self.cautions += [
            f"{entry.run.name} uses the server's clock, which cannot be moved, so its answers "
            "after a year were not compared."
            for entry, each in habits.items()
            if each.uses_server_clock
        ]
        by_name = {entry.run.name: each for entry, each in habits.items()}
        for n in (self._n, self._sizes[1]):
            player = StillPlayer(list(habits), self._load, n, self._checks.repeat_seconds)
            histories = Histories(player, by_name, self._checks.tolerance, random)
            if not histories.differ_at_once():
                break
        found = list(histories.differences())
        random.update(name for name, _ in histories.random)
        if histories.cut_short:
            self.cautions.append(f"A history was compared only in part: {histories.cut_short}.")
        return found

    def judge_hazards(self) -> None:
        limits = self._sizes[0], self._checks.timeout, self._checks.search_seconds
        searches = [
            partial(survival_of, entry, repeated.growth, *limits)
            for entry, repeated in self._repeated.items()
        ]
        for entry, found in zip(self._entries, side_by_side(searches), strict=True):
            for run in self._runs[entry]:
                run.safety, run.safety_by_operation, run.evidence = found
