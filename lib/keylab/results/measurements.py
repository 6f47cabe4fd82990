"""The runs of one comparison, and the questions that can be put to them."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import msgspec
import pandas as pd

from keylab import forecasts, units
from keylab.arguments import as_list
from keylab.results import files, migration, tables
from keylab.results.constraints import Constraints
from keylab.results.regressions import regressions
from keylab.results.runs import HAZARDS, WEIGHED, Run, Setup, least_safe, plural
from keylab.results.tables import METRICS, OF_GROWTH, OF_MEMORY, Row, one_of
from keylab.results.verdicts import STATUS, Verdict, decide

Size = int | str | None  # by default, the largest


class Story(str):
    """Text that a notebook shows as it would be printed."""

    __repr__ = str.__str__


@dataclass(repr=False)
class Measurements:
    """The part of a Result that draws nothing. It needs no server."""

    setup: Setup
    runs: list[Run]
    forecast_sizes: list[int] = field(default_factory=list)
    constraints: dict[str, Any] = field(default_factory=dict)  # the defaults of `verdict`
    recorded: bool = False

    @property
    def operations(self) -> list[str]:
        return self.setup["operations"]

    @property
    def measured_sizes(self) -> list[int]:
        return sorted({run.size for run in self.runs})

    @property
    def sizes(self) -> list[int]:
        return sorted([*self.measured_sizes, *self.forecast_sizes])

    @property
    def commands(self) -> str:
        """How to create the winning layout, and what it sends. Only `advise` fills this in."""
        return ""

    @property
    def differences(self) -> list[str]:
        """For layouts that do different jobs, the shortest history found that tells them apart."""
        return [each.story for each in self.setup.get("differences") or []]

    @property
    def cautions(self) -> list[str]:
        """What was not compared. Every verdict repeats these."""
        timed = {run.name for run in self.runs if run.samples}
        said = self.setup.get("cautions", [])
        if self._is_bench and len(timed) > 1 and self.setup.get("differences") is None:
            return [*said, "The layouts' histories were not compared, so their jobs may differ."]
        return said

    @property
    def _is_bench(self) -> bool:
        return self.setup.get("proof") == "shape"

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row per `layout`, `size` and `operation`.

        bytes, bytes_per_item: memory. In a forecast, bytes_low and bytes_high give the range of
            the known error.
        latency_us, server_us, stall_us: the time of a call as the client sees it, the server's
            share of that, and the longest single command, script or transaction in it. Each is a
            median, except that under `bench` the stall is that of the slowest item.
        round_trips, commands, wire_bytes: per call. Bytes count both directions. Under `bench`,
            the round trips are the mean over 100 items, which are the same in every run.
        *_low, *_high, repeats: the 95% interval of each of those six, and the number of samples.
        ttl_share: the share of the layout's keys that have a TTL. Under `bench`, it is that of
            the moment with the most keys, after loading or during the calls on those 100 items.
        bytes_per_call: under `bench`, what the operation still adds to memory after 2,000 calls on
            one item. It is 0 if the operation has stopped adding any.
        answer_error: under `bench`, the largest share by which an answer was off.
        race, crash, resend: True if all the layout's operations are proven to survive the hazard,
            False if there is a `counterexample`, and otherwise None. In a test, use `survives`.
        status, reason: the status is "ok", "wrong", "fails" or "left out", and only "ok" comes
            with figures. In a forecast, the reason also says why memory was not scaled.
        basis: "measured", "recorded" or "forecast".
        growth: in a forecast, the power of the size by which latency grew between the two nearest
            measured sizes.
        doubles_at: in a forecast, the size at which the largest hash table doubles.
        node_bytes, fullest_node_share, shards, largest_key_bytes, encodings: how the data is
            spread over nodes and keys, and how it is encoded.
        server, rival: with `servers=`, the server's name and "layout (server)". Pass the second to
            methods that ask for a layout's name.
        """
        return tables.frame([row for size in self.sizes for row in self.rows(size)])

    def rows(self, size: Size = None, operation: str | None = None) -> list[Row]:
        """The table's rows at one size, forecast if it wasn't measured."""
        size, rows = self._size(size), []
        basis = "recorded" if self.recorded else "measured"
        for name in dict.fromkeys(run.name for run in self.runs):
            own = {run.size: run for run in self.runs if run.name == name}
            if size in own:
                rows += [tables.row_of(own[size], each, basis) for each in self.operations]
            else:
                rows += forecasts.forecast_rows(list(own.values()), self.setup, size)
        if operation is None:
            return rows
        one_of(operation, self.operations, "operation")
        return [row for row in rows if row.operation == operation]

    def value(
        self,
        layout: str,
        operation: str | None = None,
        metric: str = "latency_us",
        size: Size = None,
    ) -> float:
        """One figure from the table, or an error that says why there is none."""
        rows = {row.name: row for row in self.rows(size, operation or self.operations[0])}
        row = rows[one_of(layout, rows, "layout")]
        self._require(row, one_of(metric, METRICS, "metric"))
        return float(row.figures[metric].value)

    def best(
        self, operation: str | None = None, metric: str = "latency_us", size: Size = None
    ) -> list[str]:
        """The names of the best on one metric at the largest size; several if they tie.

        With no `operation`, a layout must be the best in all of them, and if none is, this raises.
        """
        one_of(metric, METRICS, "metric")
        operations = [operation] if operation else self.operations
        best = {name: self._best(name, metric, size) for name in operations}
        in_all = [name for name in best[operations[0]] if all(name in b for b in best.values())]
        if not in_all and any(best.values()):
            each = "; ".join(f"{', '.join(names)} in {name!r}" for name, names in best.items())
            raise ValueError(
                f"no layout is the best in every operation ({each}): "
                "name one, as in best(operation), or weigh them with verdict(mix)"
            )
        return in_all

    def _best(self, operation: str, metric: str, size: Size) -> list[str]:
        rows = [r for r in self.rows(size, operation) if r.run.status == "ok" and not r.run.pitfall]
        if metric not in OF_MEMORY and any(operation in row.run.samples for row in rows):
            rows = [row for row in rows if operation in row.run.samples]
        for row in rows:
            self._require(row, metric)
        return [row.name for row in tables.best_of(rows, metric)]

    def verdict(self, mix: Mapping[str, float] | None = None, **constraints: Any) -> Verdict:
        """The layouts to pick (`.winners`), why each other one lost (`.losers`), and `.notes`.

        `mix` weighs the operations (equally by default), and `rtt_ms` is added for each round trip.
        Layouts that are wrong are out, and if the rest have `differences`, there is no pick. Next,
        those over `max_memory` or `max_stall_ms` at `size` are out. Then come the hazards "race",
        "crash", "growth" and "resend": a failure loses to a rival that does not fail, and then
        unproven loses to proven. Of the rest, the one with the least mean time wins, or with
        `goal="memory"` the one with the least memory.

        `accept` lists the hazards to skip, and may have "difference". For `bench` and `under_load`,
        a resend is always accepted, unless the list is empty.
        """
        asked = {**self.constraints, **constraints}
        if mix is not None:
            asked["mix"] = mix
        accept = asked.get("accept")
        asked["accept"] = [] if accept is None else as_list(accept)
        # Every INCR fails a resend, and a setting of the client prevents it.
        if self._is_bench and (accept is None or asked["accept"]):
            asked["accept"].append("resend")
        size = self._size(asked.pop("size", None))
        wanted, rows = Constraints.of(self.operations, **asked), self.rows(size)
        notes = list(self.cautions)
        if size not in self.measured_sizes:
            rows, note = self._for_a_forecast(rows, wanted, self.nearest_measured(size))
            notes.append(note)
        verdict = self._decide(rows, wanted, size)
        return replace(verdict, notes=[*self.lapses(verdict.winners), *verdict.notes, *notes])

    def _decide(self, rows: list[Row], wanted: Constraints, size: int) -> Verdict:
        return decide(rows, wanted, self.where(size), self.setup.get("differences") or [])

    def regressions(self, baseline: files.FilePath) -> list[str]:
        """What has got worse since the result that was saved at `baseline`, in sentences.

        It names a tenth more memory, more round trips, a lost proof, new growth, a `ttl_share`
        that fell by over 0.1, and whatever is missing or no longer works. It never looks at times.
        The sentences are also printed, since pytest would cut them short in `assert not ...`.
        """
        if not Path(baseline).exists():
            raise FileNotFoundError(
                f"There is no baseline {baseline}. Make one from a result that you trust, with "
                f"result.save({str(baseline)!r}), and commit it."
            )
        saved = files.load(baseline, {"result": Measurements.from_saved})
        found = regressions(saved.setup, saved.runs, self.setup, self.runs, self.amount)
        for each in found:
            print(each)
        return list(map(Story, found))

    def survives(self, layout: str, *hazards: str) -> bool:
        """Whether the layout is right at every size, and is proven to survive each hazard.

        The hazards are "race", "crash", "resend" and "growth". With none given, all four count,
        except that only `bench` measures growth. One that is unproven or was not judged is False.
        """
        known = WEIGHED if self._is_bench else HAZARDS
        asked = [one_of(hazard, known, "hazard") for hazard in hazards] or known
        runs = [run for run in self._runs_of(layout) if run.status != "left out"]
        return bool(runs) and all(
            run.status == "ok" and (run.outcomes(run.samples) | least_safe([run.safety]))[hazard]
            for run in runs
            for hazard in asked
        )

    def counterexample(self, layout: str, hazard: str | None = None) -> Story | None:
        """The order of commands in which a layout fails "race", "crash" or "resend".

        With no `hazard`, it is for the first of those that the layout fails. For a layout that is
        wrong or raises, it is the reason. If no failure was found, it is None.
        """
        runs = self._runs_of(layout)
        asked = [one_of(hazard, HAZARDS, "hazard")] if hazard else HAZARDS
        found = [run.counterexamples.get(each, "") for each in asked for run in runs]
        reasons = [self._lapse(run) for run in runs if run.status in ("wrong", "fails")]
        stories = [*found, *reasons] if hazard else [*reasons, *found]
        return next(map(Story, filter(None, stories)), None)

    def lapses(self, names: Collection[str]) -> list[str]:
        """In words, each size at which one of these layouts was wrong or failed."""
        return [
            f"Beware: {self._lapse(run)}"
            for run in self.runs
            if run.name in names and run.status in ("wrong", "fails")
        ]

    def _lapse(self, run: Run) -> str:
        return f"{run.name} {STATUS[run.status]} {self.where(run.size)}: {run.reason}."

    def _runs_of(self, layout: str) -> list[Run]:
        one_of(layout, dict.fromkeys(run.name for run in self.runs), "layout")
        return [run for run in self.runs if run.name == layout]

    def _for_a_forecast(
        self, rows: list[Row], wanted: Constraints, nearest: int
    ) -> tuple[list[Row], str]:
        """The rows to decide on, and a note on what the verdict assumes."""
        if self.setup.get("constant_time"):
            rows = list(map(Row.with_times_of, rows, self.rows(nearest)))
            note = f"Times are those {self.where(nearest)}: more data adds cache misses."
        elif wanted.goal == "time" or wanted.max_stall_ms is not None:
            measured = self._decide(self.rows(nearest), wanted._replace(max_memory=None), nearest)
            note = f"Times are not forecast. With no ceiling on memory: {measured.headline}"
            rows.sort(key=lambda row: row.name not in measured.winners)  # the likeliest first
        else:
            note = "The forecast takes further items, and their ids, to be like those measured."
        return rows, note

    def with_constraints(self, mix: Mapping[str, float] | None = None, **constraints: Any) -> Self:
        """A copy with new defaults for `verdict`, `report` and `what_if`, which `save` keeps."""
        if mix is not None:
            constraints["mix"] = mix
        changed = replace(self, constraints={**self.constraints, **constraints})
        changed.verdict()  # refuse bad constraints here, and not at their first use
        return changed

    def forecast(self, size: int | str) -> Self:
        """This result with memory at another size, marked "forecast" in the `basis` column."""
        size = units.parse_count(size)
        if size in self.sizes:
            return self
        self.rows(size)  # refuse an impossible forecast here, and not at its first use
        return replace(self, forecast_sizes=sorted([*self.forecast_sizes, size]))

    def shards_needed(
        self, size: int | str, node_memory: float | str, fill: float = 0.75
    ) -> pd.DataFrame:
        """How many cluster primaries each layout needs. `fill` is the share of each to use."""
        if not 0 < fill <= 1:
            raise ValueError(f"fill must be above 0 and at most 1, not {fill}")
        runs = [row.run for row in self.rows(size, self.operations[0])]
        return forecasts.nodes_needed(runs, units.parse_memory(node_memory) * fill)

    def save(self, path: files.FilePath) -> None:
        """Write the raw samples, the set-up and the constraints as JSON, for `keylab.load`."""
        saved = ("setup", "runs", "forecast_sizes", "constraints")
        files.save(path, "result", {name: getattr(self, name) for name in saved})

    @classmethod
    def from_saved(cls, content: dict[str, Any]) -> Self:
        result = msgspec.convert({**migration.to_newest(content), "recorded": True}, cls)
        for run in result.runs:
            if run.server not in result.setup["servers"] or bool(run.memory) != (
                run.status == "ok"
            ):
                raise ValueError(f"the run of {run.name} lacks its server or its memory")
            if not all(load.timeline for load in run.loads.values()):
                raise ValueError(f"the run of {run.name} lacks its timeline")
        # The types are right, but the parts may not fit together. Using them once shows that.
        _ = result.table, result.verdict(), repr(result)
        with suppress(ValueError):  # a result may be too small to forecast from, and still be sound
            result.rows(2 * result.sizes[-1])
        return result

    def nearest_measured(self, size: Size = None) -> int:
        """The first measured size from `size` on, or else the largest."""
        larger = [each for each in self.measured_sizes if each >= self._size(size)]
        return min(larger, default=self.measured_sizes[-1])

    def where(self, size: Size = None) -> str:
        """A size in words, such as "at 1M users (forecast)"."""
        words = f"at {self.amount(size := self._size(size))}"
        if size not in self.measured_sizes:
            return f"{words} (forecast)"
        return f"{words} (recorded)" if self.recorded else words

    def amount(self, size: int) -> str:
        """Such as "1M users" or "1 user"."""
        item, unit = self.setup["item"], self.setup["size_unit"]
        return f"{units.count(size)} {item if size == 1 and unit == plural(item) else unit}"

    def _size(self, size: Size) -> int:
        return self.sizes[-1] if size is None else units.parse_count(size)

    def _require(self, row: Row, metric: str) -> None:
        if metric in row.figures:
            return
        if row.run.status != "ok":
            raise ValueError(f"{row.name} has no figures: {row.run.reason}")
        if row.basis != "forecast":
            growth = row.run.growth.get(row.operation)
            why = f": {growth.reason}" if growth and metric in OF_GROWTH else ""
            raise ValueError(f"{metric} of {row.operation!r} was not measured for {row.name}{why}")
        why = f"{row.name} {row.run.reason}" if metric in OF_MEMORY else "only memory is forecast"
        raise ValueError(
            f"{metric} is not forecast ({why}): measure a size of {row.run.size:,}, "
            f"or pass size={self.nearest_measured(row.run.size):_}"
        )
