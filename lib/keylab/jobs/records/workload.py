"""Records stretched to any size."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import cycle

from keylab.advice.sampling import Item, Sample
from keylab.job import Call, Trial, Workload
from keylab.jobs.records.base import Store

PERIOD = 100_000  # a larger workload repeats its records, under new ids


class Stretched(Workload):
    def __init__(self, size: int, seed: int, sample: Sample, target: int, set_aside: int) -> None:
        super().__init__(size, seed)
        self.records = sample.ordinary(min(size, PERIOD), set_aside, seed)
        self.id_of = sample.ids.maker(size, target)

    def item(self, index: int) -> Item:
        original, record = self.records[index % len(self.records)]
        return self.id_of(index, original), record

    def items(self) -> Iterator[Item]:
        originals, records = zip(*self.records, strict=True)
        return zip(map(self.id_of, range(self.size), cycle(originals)), cycle(records))

    def add(self, layout: Store, item: Item) -> None:
        layout.expect(self.size)
        layout.write(*item)

    def trials(self, operation: str) -> Iterator[Trial]:
        for name, record in map(self.item, self.shuffled()):
            field, write = self.rng.choice(list(record)), Call("write", name, record)
            yield {
                "read": Trial(Call("read", name), record),
                "read_field": Trial(Call("read_field", name, field), record[field]),
                "update_field": Trial(Call("update_field", name, field, record[field])),
                "write": Trial(write),
                "delete": Trial(Call("delete", name), undo=[write]),
            }[operation]
