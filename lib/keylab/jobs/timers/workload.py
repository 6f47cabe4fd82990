"""The data for the timers jobs: daily tasks, and users with likes."""

from collections import Counter
from collections.abc import Iterator
from datetime import timedelta
from itertools import repeat

from keylab.arguments import MILLISECOND
from keylab.job import Call, Trial, Workload
from keylab.jobs.timers.base import Counters, Timers

DAY, AT_ONCE = timedelta(days=1), timedelta(0)


class DailyTasks(Workload):
    def items(self) -> Iterator[tuple[str, int]]:
        return zip(self.ids.first(self.size), repeat(DAY // MILLISECOND))

    def add(self, layout: Timers, item: tuple[str, int]) -> None:
        layout.every(item[0], item[1] * MILLISECOND)

    def trials(self, operation: str) -> Iterator[Trial]:
        for name in map(self.ids.__getitem__, self.shuffled()):
            restore = [Call("every", name, DAY)]
            yield {
                "every": Trial(Call("every", name, 2 * DAY), undo=restore),
                "cancel": Trial(Call("cancel", name), undo=restore),
                "interval": Trial(Call("interval", name), DAY),
            }[operation]


class UsersWithLikes(Workload):
    def __init__(self, size: int, seed: int) -> None:
        super().__init__(size, seed)
        self.new_likes: Counter[str] = Counter()

    def items(self) -> Iterator[tuple[str, int]]:
        return zip(self.ids.first(self.size), repeat(1))

    def add(self, layout: Counters, item: tuple[str, int]) -> None:
        layout.like(item[0])

    def trials(self, operation: str) -> Iterator[Trial]:
        for user in map(self.ids.__getitem__, self.shuffled()):
            if operation == "like":
                self.new_likes[user] += 1
                yield Trial(Call("like", user))
            else:
                yield Trial(Call("total", user), 1 + self.new_likes[user])
