"""The records job: its model, its random calls and its race scenarios."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from random import Random
from typing import Any

from keylab.job import Build, Call, Job, Scenario, confusable_ids
from keylab.jobs.records.base import Record, Schema, Store, to_json
from keylab.jobs.records.recommended import (
    Buckets,
    CompressedString,
    HashPerRecord,
    JsonString,
    KeyPerField,
    MsgpackString,
    PlainValue,
)
from keylab.jobs.records.workload import Stretched
from keylab.layout import Client, Layout

# CompressedString is tried if a record's values average at least this many bytes.
WORTH_COMPRESSING = 200
SLOW_TO_CHECK = 100_000  # Larger records, in bytes, are left out of the random calls.


class StoreModel:
    def __init__(self) -> None:
        self.records: dict[str, Record] = {}

    def write(self, record_id: str, record: Record) -> None:
        self.records[record_id] = dict(record)

    def read(self, record_id: str) -> Record | None:
        return self.records.get(record_id)

    def read_field(self, record_id: str, field: str) -> Any:
        return self.records.get(record_id, {}).get(field)

    def update_field(self, record_id: str, field: str, value: Any) -> None:
        self.records.get(record_id, {})[field] = value

    def delete(self, record_id: str) -> None:
        self.records.pop(record_id, None)


class Records(Job):
    """The given records, or invented ones, repeated to any size under ids that count from 1."""

    name, item, size_unit = "records", "record", "records"
    operations = ("read", "read_field", "update_field", "write", "delete")
    model = StoreModel
    palette = (
        JsonString,
        MsgpackString,
        KeyPerField,
        CompressedString,
        HashPerRecord,
        Buckets,
        PlainValue,
    )

    def __init__(
        self,
        records: Sequence[Record] = (),
        prefix: str = "record:",
        ttl: timedelta | None = None,
        schema: Schema | None = None,
    ) -> None:
        self.records = records or [_invented(number) for number in range(1, 101)]
        self.prefix, self.ttl, self.schema = prefix, ttl, schema or _schema_of(self.records)
        sizes = [len(to_json(list(record.values())).encode()) for record in self.records]
        applies: dict[type[Store], bool] = {
            PlainValue: len(self.schema.fields) == 1,
            CompressedString: sum(sizes) >= WORTH_COMPRESSING * len(sizes),
        }
        self.layouts = [layout for layout in self.palette if applies.get(layout, True)]
        most = max(SLOW_TO_CHECK, min(sizes))
        self.checked = [
            each for each, size in zip(self.records, sizes, strict=True) if size <= most
        ]

    def build(self, layout: Any, r: Client) -> Any:
        return layout(r, self.schema, self.prefix, ttl=self.ttl)

    def needs(self, layout: type[Layout]) -> Sequence[str]:
        expires_fields = self.ttl and issubclass(layout, Buckets)
        return [*super().needs(layout), "HEXPIRE"] if expires_fields else super().needs(layout)

    def workload(self, size: int, seed: int) -> Stretched:
        items = [("", record) for record in self.records]
        return Stretched(size, seed, items, lambda index, _: str(index + 1))

    def random_calls(self, rng: Random) -> Iterator[Call]:
        names = confusable_ids(rng, 3)
        while True:
            name, record = rng.choice(names), rng.choice(self.checked)
            field = rng.choice(list(record))
            write, read = Call("write", name, record), Call("read", name)
            changes = [Call("update_field", name, field, record[field]), Call("delete", name)]
            yield rng.choice([write, write, read, read, Call("read_field", name, field), *changes])

    def scenarios(self, build: Build) -> Sequence[Scenario]:
        fields = self.schema.fields
        first, last = fields[0], fields[-1]

        def setup(r: Client) -> None:
            build(r).write("42", {first: "old", last: "old"})

        def first_editor(r: Client) -> None:
            build(r).update_field("42", first, "new")

        def last_editor(r: Client) -> None:
            build(r).update_field("42", last, "new")

        def deleter(r: Client) -> None:
            build(r).delete("42")

        def both_kept(r: Client, results: Any) -> None:
            record = build(r).read("42")
            for index, field in enumerate((first, last)):
                assert record[field] == "new" or index in results.crashed, (
                    f"the update of {field} is lost"
                )

        def stays_deleted(r: Client, results: Any) -> None:
            assert 1 in results.crashed or build(r).read("42") is None, "the deleted record is back"

        return [
            Scenario("two updates", setup, [first_editor, last_editor], both_kept),
            Scenario("an update during a delete", setup, [first_editor, deleter], stays_deleted),
        ]


def _schema_of(records: Sequence[Record]) -> Schema:
    pairs = [pair for record in records for pair in record.items()]
    typed = frozenset(field for field, value in pairs if not isinstance(value, str))
    return Schema(tuple(dict(pairs)), typed)


def _invented(number: int) -> Record:
    return {
        "name": f"user{number * 7919}",
        "plan": ("free", "team")[number % 2],
        "visits": number * 37,
    }
