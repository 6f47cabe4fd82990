"""What a search found."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from keylab.explorer.story import TakenStep, story

if TYPE_CHECKING:
    from keylab.show.figure import Chart


@dataclass(frozen=True)
class Counterexample:
    clients: list[str]
    steps: list[TakenStep]
    failure: str
    fatal: int | None  # index of the step after which every schedule that was tried fails
    server: str
    # Runs this schedule again on a fresh server, and gives None if it no longer fails.
    replay: Callable[[], Counterexample | None] = field(compare=False)

    def plot(self) -> Chart:
        """A timeline with a lane per client, and the fatal step marked."""
        from keylab.explorer.timeline import timeline  # matplotlib is slow to import

        return timeline(self.clients, self.steps, self.failure, self.fatal, self.server)

    def __repr__(self) -> str:
        return f"{story(self.steps, self.fatal)}\n     Broken: {self.failure}"


@dataclass(frozen=True)
class Exploration:
    schedules: int
    failures: int
    counterexample: Counterexample | None  # the shortest
    limited: str  # why the search was not exhaustive, if it was not
    notes: tuple[str, ...] = ()  # sentences on what it assumed or left out

    @property
    def exhaustive(self) -> bool:
        return not self.limited

    @property
    def ok(self) -> bool:
        """Every schedule was tried, and none failed."""
        return self.exhaustive and not self.failures

    def __bool__(self) -> bool:
        return self.ok

    def plot(self) -> Chart:
        if not self.counterexample:
            raise ValueError("there is no counterexample to draw")
        return self.counterexample.plot()

    def __repr__(self) -> str:
        tried = f"{self.schedules:,}"
        caveat = f"The search was not exhaustive: {self.limited}. " if self.limited else ""
        if self.counterexample:
            count = f"{self.failures:,} of {tried} schedules fail (a count, not a probability)."
            return f"{count} {caveat}The shortest found:\n{self.counterexample}"
        if self.limited:
            outcome = f"{caveat}None of the {tried} schedules tried fails, which proves nothing."
        else:
            outcome = f"No schedule fails: all {tried} were tried."
        return " ".join([outcome, *self.notes])
