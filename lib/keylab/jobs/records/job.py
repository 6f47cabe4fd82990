"""The records job, as the lab sees it: the user's own records, stretched to any size."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import timedelta
from random import Random
from typing import Any

from keylab.advice.sampling import Sample
from keylab.job import Build, Call, Job, Scenario, confusable_ids
from keylab.jobs.records.base import Record, Store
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

WORTH_COMPRESSING = 200  # mean bytes of a record's values


class Model:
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
    """Ids are as long as at `target` records. The top `set_aside` strata stay out of workloads."""

    name, item, size_unit = "records", "record", "records"
    operations = ("read", "read_field", "update_field", "write", "delete")
    base = Store
    model = Model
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
        sample: Sample | None = None,
        prefix: str = "record:",
        ttl: timedelta | None = None,
        target: int | None = None,
        set_aside: int = 0,
    ) -> None:
        self.sample = sample or Sample((("", _invented(number)) for number in range(1, 101)), "id")
        self.prefix, self.ttl, self.target, self.set_aside = prefix, ttl, target, set_aside
        applies: dict[type[Store], bool] = {
            PlainValue: len(self.sample.schema.fields) == 1,
            CompressedString: self.sample.mean_bytes >= WORTH_COMPRESSING,
        }
        self.layouts = [layout for layout in self.palette if applies.get(layout, True)]

    def build(self, layout: Any, r: Client) -> Any:
        return layout(r, self.sample.schema, self.prefix, ttl=self.ttl)

    def rules_out(self, layout: type[Layout]) -> str:
        return (
            "cannot expire a single record"
            if self.ttl and not getattr(layout, "expires", True)
            else ""
        )

    def workload(self, size: int, seed: int) -> Stretched:
        return Stretched(size, seed, self.sample, self.target or size, self.set_aside)

    def random_calls(self, rng: Random) -> Iterator[Call]:
        names = confusable_ids(rng, 3)
        strata = [
            stratum for stratum in self.sample.strata if stratum.bytes < 100_000 * stratum.count
        ]
        while True:
            stratum = rng.choice(strata or self.sample.strata[:1])
            name, record = rng.choice(names), stratum.records[rng.choice(stratum.heap)[1]]
            field = rng.choice(list(record))
            write, read = Call("write", name, record), Call("read", name)
            changes = [Call("update_field", name, field, record[field]), Call("delete", name)]
            yield rng.choice([write, write, read, read, Call("read_field", name, field), *changes])

    def scenarios(self, build: Build) -> Sequence[Scenario]:
        fields = self.sample.schema.fields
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


def _invented(number: int) -> Record:
    return {
        "id": number,
        "name": f"user{number * 7919}",
        "plan": ("free", "team")[number % 2],
        "visits": number * 37,
    }
