"""The data for the records job: a sample of records, repeated to reach any size."""

from collections.abc import Callable, Iterator, Sequence
from itertools import cycle

from keylab.job import Call, Trial, Workload
from keylab.jobs.records.base import Record, Store

Item = tuple[str, Record]  # an id and its record
IdMaker = Callable[[int, str], str]  # makes an id from an item's number and its original id


class Stretched(Workload):
    """The sample records, repeated under new ids until there are `size` of them."""

    def __init__(self, size: int, seed: int, records: Sequence[Item], id_of: IdMaker) -> None:
        super().__init__(size, seed)
        self.records, self.id_of = records, id_of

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
