"""Whether layouts do the same job: play the same histories on all, and compare every answer.

A first call on fresh data shows little. A limiter that never refuses differs only at its limit, and
a lock-out that never ends only once time has passed.
"""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import combinations, count, product
from typing import Any, NamedTuple

from keylab import units
from keylab.explorer.watchdog import Stuck
from keylab.lab.answers.agreement import ROUNDING, difference, hint_on, relative_error
from keylab.lab.forks import CallerError, side_by_side
from keylab.lab.hazards.scenes import MUCH_LATER, Calls, ItemCall, in_words
from keylab.lab.layouts.habits import Habits
from keylab.lab.layouts.player import StillPlayer
from keylab.results.runs import Difference

MANY, BEFORE_A_YEAR = 2_000, 130  # calls of one operation
READ_ITEMS = 10
REPLAYS = 4  # in which the answers must come again, for a difference to count
REPLAY_TICK_US = 2  # so that what hangs on the size of a tick is random too
SPACED_TICK_US = 1_001
Answers = dict[str, Any]  # to one call, by layout
# An operation's answers are compared whole. If they are random, then only for being empty.
VIEWS: dict[str, Callable[[Any], Any]] = {"whole": lambda answer: answer, "empty": bool}


class Played(NamedTuple):
    """What a forked process reports of one history."""

    until: Calls  # as far as the call at which the layouts differ; empty if they do not
    difference: Difference | None
    random: set[tuple[str, str]]  # operations and views
    cut_short: str  # why it was not played to its end


class Histories:
    def __init__(
        self, player: StillPlayer, habits: dict[str, Habits], tolerance: float, random: set[str]
    ) -> None:
        """`habits` are by layout, and `random` has the operations that are known to be random."""
        self._player, self._habits, self._tolerance = player, habits, max(tolerance, ROUNDING)
        self._writers = dict.fromkeys(name for each in habits.values() for name in each.writers)
        reading = dict.fromkeys(name for each in habits.values() for name in each.operations)
        self._reads = tuple(
            ItemCall(name, item % player.n)
            for item in range(player.item, player.item + min(player.n, READ_ITEMS))
            for name in reading
            if name not in self._writers
        )
        self._alike = set(combinations(habits, 2))  # the pairs that have not differed so far
        self.random, self.cut_short = {(name, "whole") for name in random}, ""

    def differ_at_once(self) -> bool:
        """Whether the loaded data is already not the same."""
        return bool(self._alike and self._in_a_fork(self._reads, REPLAYS).difference)

    def differences(self) -> Iterator[Difference]:
        """For each pair of layouts that differ, the shortest history found that shows it."""
        for history in self._histories():
            while self._alike:
                played = self._in_a_fork(history, REPLAYS)
                self.random, self.cut_short = played.random, self.cut_short or played.cut_short
                if not played.difference:
                    break
                yield (found := self._shortest(played.until, played.difference))
                self._alike = {pair for pair in self._alike if not found.parts(pair)}

    def _histories(self) -> Iterator[Calls]:
        reads, writes = self._reads, [ItemCall(name, self._player.item) for name in self._writers]
        # The writes come twice, so that each follows each, whatever their order.
        afterwards = (*reads, *(call for write in writes * 2 for call in (write, *reads)))
        yield from ((write, *afterwards) for write in writes)
        yield (MUCH_LATER, *afterwards)
        yield from ((*[write] * MANY, *afterwards) for write in writes)
        yield from ((*[write] * BEFORE_A_YEAR, MUCH_LATER, *afterwards) for write in writes)

    def _shortest(self, history: Calls, found: Difference) -> Difference:
        """Make each call as few times as still lets the last one differ."""

        def still_differs(calls: Collection[ItemCall], times: int) -> bool:
            nonlocal history, found
            surplus = {*[at for at, each in enumerate(history[:-1]) if each in calls][times:]}
            trial = tuple(each for at, each in enumerate(history) if at not in surplus)
            if surplus and (played := self._in_a_fork(trial, 0)).until == trial:
                history, found = trial, played.difference or found
            return history == trial

        still_differs(self._reads, 0)
        for call in dict.fromkeys(history[:-1]):
            # Short trials are quick, so the count is doubled before it is halved.
            enough = next(n for n in count() if still_differs([call], 2**n // 2))
            fewer = range(2**enough // 4 + 1, history[:-1].count(call))
            bisect_left(fewer, True, key=partial(still_differs, [call]))
        return found

    def _in_a_fork(self, history: Calls, replays: int) -> Played:
        try:
            return side_by_side([partial(self._compare, history, replays)])[0]
        except CallerError as error:
            return Played((), None, self.random, str(error))

    def _compare(self, history: Calls, replays: int) -> Played:
        with self._player.running():
            first, spaced = self._play(history), cache(partial(self._play, history, SPACED_TICK_US))
            for (at, answers), view in product(enumerate(first), VIEWS):
                name, until = history[at].operation, history[: at + 1]
                if (name, view) in self.random or not (found := self._split(until, answers, view)):
                    continue
                # A list that is ordered by milliseconds is all ties while the clock stands still.
                are_lists = all(isinstance(each, list) for each in answers.values())
                if are_lists and spaced()[at:] and not self._split(until, spaced()[at], view):
                    continue
                # A replay goes twice as far, where what only happened to repeat does not.
                plays = (self._play(history[: 2 * at + 10], REPLAY_TICK_US) for _ in range(replays))
                if all(self._repeats(history, first, again, at, view) for again in plays):
                    return Played(until, found, self.random, "")
                self.random.add((name, view))
        cut_short = self._player.too_slow if len(first) < len(history) else ""
        return Played((), None, self.random, cut_short)

    def _play(self, history: Calls, tick_us: int = 1) -> list[Answers]:
        """The layouts take turns at each call, so that they see one clock that never goes back."""
        player, playing, answers = self._player, self._player.entries, list[Answers]()
        player.tick_us = tick_us
        with suppress(Stuck):
            player.load()
            for call in history:
                if call == MUCH_LATER:
                    player.pass_a_year()
                    playing = [e for e in playing if not self._habits[e.run.name].uses_server_clock]
                having = [entry for entry in playing if call.operation in entry.loaded]
                if call.operation in self._writers:  # Without it, a layout's data is not the same.
                    playing = having
                answers.append({entry.run.name: player.call(entry, *call) for entry in having})
        return answers

    def _split(self, history: Calls, answers: Answers, view: str) -> Difference | None:
        """The difference in the answers to the last call, if it parts two that were alike."""
        for one, other in (pair for pair in combinations(answers, 2) if pair in self._alike):
            ours, theirs = answers[one], answers[other]
            if not self._agree(ours, theirs, view):
                first = [each for each in answers if not self._agree(answers[each], theirs, view)]
                second = [each for each in answers if not self._agree(ours, answers[each], view)]
                first, second = _without(first, second), _without(second, first)
                said = difference(ours, theirs, self._tolerance)
                start = f"After {in_words(history[:-1])}" if history[:-1] else "On fresh data"
                story = (
                    f"{start}, {history[-1]} gives {said[0]} in {units.listing(first)}, "
                    f"and {said[1]} in {units.listing(second)}{hint_on(ours, theirs)}."
                )
                return Difference(first, second, story)
        return None

    def _repeats(
        self, history: Calls, first: list[Answers], again: list[Answers], at: int, view: str
    ) -> bool:
        """Whether the operation at that place gave each layout's answers again, all along."""
        return len(again) > at and all(
            self._agree(ours[layout], theirs[layout], view)
            for call, ours, theirs in zip(history, first, again, strict=False)
            if call.operation == history[at].operation
            for layout in ours
        )

    def _agree(self, ours: Any, theirs: Any, view: str) -> bool:
        return relative_error(VIEWS[view](theirs), VIEWS[view](ours)) <= self._tolerance


def _without(names: list[str], others: list[str]) -> list[str]:
    return [name for name in names if name not in others]
