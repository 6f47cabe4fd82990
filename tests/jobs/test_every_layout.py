"""What must hold for each layout of each job."""

import re
from functools import partial
from itertools import islice

import fakeredis
import pytest

import keylab
from keylab.jobs import reminders
from keylab.lab.check import check_on
from keylab.lab.hazards.scenarios import survival
from keylab.lab.layouts.loading import load
from keylab.lab.timing.stopwatch import Stopwatch
from tests.support import (
    EVERY_LAYOUT,
    JOBS,
    RECOMMENDED,
    RIVALS,
    TinyBuckets,
    assert_agrees_with_model,
    each_of,
    skip_if_unsupported,
    snapshot,
)


def skip_if_fakeredis_cannot(fake, layout):
    """The gaps of fakeredis 2.34, which conda-forge has. Real servers run all of these."""
    gaps = {"no redis.sha1hex": ("TinyBuckets",)}
    if fake.get_connection_kwargs()["protocol"] == 3:
        gaps["scripts see RESP3 replies"] = ("Scheduler", "reminders.Buckets")
    names = {layout.__name__, getattr(layout, "stored_as", "").partition("/")[0]}
    for gap, affected in gaps.items():
        if names & set(affected) and not fake.eval("return redis.sha1hex ~= nil", 0):
            pytest.skip(f"this fakeredis: {gap}")


@each_of(RIVALS)
def test_a_rival_agrees_with_the_model(r, job, layout):
    """One kind of client is enough for a layout that is only measured."""
    skip_if_unsupported(r, layout)
    assert_agrees_with_model(r, job, layout, examples=8)


@each_of([pair for pair in EVERY_LAYOUT if pair not in RIVALS])
def test_a_recommended_layout_agrees_with_the_model(r, any_client, job, layout):
    if isinstance(any_client, fakeredis.FakeRedis):
        skip_if_fakeredis_cannot(any_client, layout)
    else:
        skip_if_unsupported(r, layout)
    assert_agrees_with_model(any_client, job, layout, examples=8)


@each_of(EVERY_LAYOUT)
def test_gives_the_workloads_answers_after_a_bulk_load(r, job, layout):
    skip_if_unsupported(r, layout)
    size = 41 if job.name == "duplicate sets" else 250
    workload = job.workload(size, seed=3)
    load(r, job.build(layout, r), workload)
    stopwatch, subject = Stopwatch(r), job.build(layout, r)
    for operation in [*job.operations] * 2:
        for trial in islice(workload.trials(operation), 2):
            sample, [answer], _ = stopwatch.time([partial(trial.call.on, subject)])
            assert trial.answer == answer and sample["round_trips"] >= 1
            for call in trial.undo:
                call.on(subject)


@each_of([pair for pair in EVERY_LAYOUT if pair[1] is not TinyBuckets])
def test_bulk_builds_what_single_calls_build(r, job, layout):
    skip_if_unsupported(r, layout)
    assert "bulk" in vars(layout)
    size = 21 if job.name == "duplicate sets" else 450

    def stored():
        data = {key: value for key, value in snapshot(r).items() if b"writer:" not in key}
        if job.name in ("recurring tasks", "write-behind"):  # with times and generations
            return {
                key: re.sub(
                    r"[0-9a-f]{16}|\d{13}",
                    "",
                    repr(sorted(dict(value).items()) if isinstance(value, list | dict) else value),
                )
                for key, value in data.items()
            }
        return data

    load(r, job.build(layout, r), job.workload(size, 0))
    in_bulk, expiring = stored(), {key for key in snapshot(r) if r.pttl(key) > 0}
    r.flushall()
    subject, workload = job.build(layout, r), job.workload(size, 0)
    for item in workload.items():
        workload.add(subject, item)
    assert stored() == in_bulk
    assert {key for key in in_bulk if r.pttl(key) > 0} == expiring


@each_of(RECOMMENDED)
def test_recommended_survives_races_crashes_and_resends(job, layout):
    assert survival(job, layout)[0] == {"race": True, "crash": True, "resend": True}


# What each rival fails. One that is not named survives everything.
HAZARDS = {
    "resend": (
        "PlainKeys JoinedSet HashPerUser OneHash FoundByKeys FoundByScan FieldExpiry "
        "ExpiryTimers ShadowKeys ShadowKeysWithSweep WatchMulti OneScript SortGet NoIndex "
        "SeparateCalls Pipelined"
    ),
    "crash": "ExpiryTimers ShadowKeys ShadowKeysWithSweep SeparateCalls Pipelined",
    "race": "SeparateCalls Pipelined",
}


@each_of(RIVALS)
def test_a_rival_is_no_straw_man(r, job, layout):
    skip_if_unsupported(r, layout)
    names = [scenario.name for scenario in job.scenarios(lambda r: None)]
    for hazard, faults in {"race": {}, "crash": {"crashes": 1}, "resend": {"resends": 1}}.items():
        # Few clients first, and no further than the first failure: the large searches are slow.
        searches = (
            keylab.explore_layout(job, layout, name, stop_at_first=True, **faults)
            for name in sorted(names, key=lambda name: not name.startswith("one"))
        )
        fails = any(found.failures for found in searches)
        assert fails == (layout.__name__ in HAZARDS[hazard].split()), hazard


@each_of(RIVALS)
def test_a_rival_says_what_it_gives_up_and_stores_only_its_data(r, job, layout):
    skip_if_unsupported(r, layout)
    assert layout.drawback or layout.pitfall
    assert check_on(r, job, layout, sequences=2, seed=0).ok
    assert not [key for key in snapshot(r) if re.search(rb"claim:|writer:|format|scratch:|\{", key)]


@pytest.mark.parametrize(
    "job", [job for job in JOBS if job.name != "records"], ids=lambda j: j.name
)
def test_each_scenario_names_the_operations_that_it_counts_against(job):
    for scenario in job.scenarios(lambda r: None):
        assert scenario.operations and set(scenario.operations) <= set(job.operations)


@each_of(RECOMMENDED)
def test_recommended_needs_no_admin_command_and_no_key_outside_its_prefix(r, job, layout):
    prefix = job.build(layout, r).prefix
    rules = [
        "reset",
        "on",
        "nopass",
        f"~{prefix}*",
        "+@all",
        "-@admin",
        "-config",
        "-debug",
        "-info",
    ]
    r.execute_command("ACL", "SETUSER", "app", *rules)
    assert check_on(r.connect(username="app", password="any"), job, layout, sequences=3, seed=0).ok


@pytest.mark.parametrize("prefix", ["", "a*[b]?\\:", "é{x}:"])
@pytest.mark.parametrize("layout", reminders.Reminders.layouts)
def test_any_prefix_works(layout, prefix):
    assert keylab.check(reminders, type("Prefixed", (layout,), {"prefix": prefix}), sequences=3).ok
