"""The arguments of `bench` and `under_load` that say how a layout is checked."""

from dataclasses import dataclass

from keylab.lab.layouts.calls import Raises


@dataclass(frozen=True)
class Checks:
    safety: bool
    search_seconds: float
    repeat_seconds: float
    raises: Raises
    tolerance: float
    timeout: float

    def __post_init__(self) -> None:
        if not isinstance(self.tolerance, int | float) or not self.tolerance >= 0:
            raise ValueError(f"tolerance is a share, such as 0.02 for 2%, not {self.tolerance!r}")
        for name in ("timeout", "search_seconds", "repeat_seconds"):
            if not isinstance(seconds := getattr(self, name), int | float) or not seconds > 0:
                raise ValueError(f"{name} must be a number of seconds above 0, not {seconds!r}")
        kinds = self.raises if isinstance(self.raises, tuple) else (self.raises,)
        if not all(isinstance(kind, type) and issubclass(kind, Exception) for kind in kinds):
            raise TypeError(
                f"raises is an exception class, or a tuple of them, not {self.raises!r}"
            )
