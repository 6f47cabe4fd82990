"""The data for the reminders job. Each claim finds exactly 100 users due, and needs no undoing."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import count

from keylab.job import AnyOrder, Call, Trial, Workload
from keylab.jobs.reminders.base import MONTH, Pool, seconds

COHORT = 100
START = datetime(2026, 1, 1, tzinfo=UTC)
SPAN = 28 * 24 * 3600  # Every month has 28 days, so adding a month keeps these times in order.


class Cohorts(Workload):
    """Ten-digit ids, last seen at evenly spread times. Cohorts of 100 come due in turn."""

    def __init__(self, size: int, seed: int) -> None:
        super().__init__(size, seed)
        self.cohorts = -(-size // COHORT)
        self.spacing = max(SPAN // self.cohorts, 1)
        self.claims = 0

    def items(self) -> Iterator[tuple[str, int]]:
        first = seconds(START, MONTH)
        dues = (first + index * self.spacing // COHORT for index in range(self.size))
        return zip(self.ids.first(self.size), dues, strict=True)

    def add(self, layout: Pool, item: tuple[str, int]) -> None:
        user, due = item
        layout.visit(user, datetime.fromtimestamp(due, UTC) - MONTH)

    def trials(self, operation: str) -> Iterator[Trial]:
        if operation == "claim_due":
            return (self._claim() for _ in count())
        return (self._on_user(operation, index) for index in self.shuffled())

    def _claim(self) -> Trial:
        lap, cohort = divmod(self.claims, self.cohorts)
        self.claims += 1
        users = self.ids.between(cohort * COHORT, min((cohort + 1) * COHORT, self.size))
        return Trial(Call("claim_due", self._claimed_at(cohort, lap), COHORT), AnyOrder(users))

    def _claimed_at(self, cohort: int, lap: int) -> datetime:
        last_seen = ((cohort + 1) * COHORT - 1) * self.spacing // COHORT
        moment: datetime = START + timedelta(seconds=last_seen) + MONTH * (lap + 1)
        return moment

    def _on_user(self, operation: str, index: int) -> Trial:
        user, cohort = self.ids[index], index // COHORT
        laps = (self.claims - cohort - 1) // self.cohorts
        seen = (
            self._claimed_at(cohort, laps)
            if laps >= 0
            else START + timedelta(seconds=index * self.spacing // COHORT)
        )
        if operation == "due_at":
            return Trial(Call("due_at", user), seen + MONTH)
        call = Call("visit", user, seen + MONTH) if operation == "visit" else Call("convert", user)
        return Trial(call, undo=[Call("visit", user, seen)])
