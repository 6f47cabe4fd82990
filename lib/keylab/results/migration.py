"""Bring a saved result of an earlier format up to the newest. docs/formats.md has the formats."""

from typing import Any


def to_newest(content: dict[str, Any]) -> dict[str, Any]:
    for run in content["runs"]:
        if run.get("leaks"):
            _from_format_1(run)
            content["setup"]["proof"] = "shape"
        if (
            run.get("growth") and run.get("uses_ttls") is False
        ):  # If it was True, no share is known.
            run["ttl_share"] = 0
    if "commands" in content["setup"] and "constraints" not in content:  # advice of release 0.1.0
        content["constraints"], content["setup"]["constant_time"] = {"goal": "memory"}, True
    return content


def _from_format_1(run: dict[str, Any]) -> None:
    """There, a search that found nothing was a pass, and keys with TTLs were growth."""
    why = "it was saved by keylab 0.4.0, which proved nothing, so run bench again"
    run["evidence"] |= {hazard: why for hazard, outcome in run["safety"].items() if outcome}
    for safety in (run["safety"], *run["safety_by_operation"].values()):
        safety |= {hazard: None for hazard, outcome in safety.items() if outcome}
    why = "its figure is from keylab 0.4.0, which counted keys that expire, so run bench again"
    run["growth"] = {
        name: {**each, "reason": each["reason"] or why} for name, each in run["leaks"].items()
    }
