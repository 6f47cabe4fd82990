"""What the user asked, once their records have been read."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from keylab.advice.sampling import RecordSample
from keylab.forecasts import sample_size
from keylab.jobs.records.recommended import PER_BUCKET
from keylab.servers.processes import Binary

MOST_RECORDS, MOST_VALUES, MOST_BYTES = 100_000, 400_000, 20_000_000  # in the measured set
FEWEST_RECORDS = 2_000  # Halving may end at half of this, which is enough for a forecast.
MEASURED_WHOLE = 25_000  # A target of up to this many records is measured, and not forecast.
DEFAULT_CAPACITY = 1_000_000  # The buckets for this many cost under 1 MB.


@dataclass(frozen=True)
class Question:
    sample: RecordSample
    size: int | None
    prefix: str
    ttl: timedelta | None
    config: Mapping[str, Any]
    binary: Binary
    seed: int

    @property
    def target(self) -> int:
        return self.size or self.sample.count

    @property
    def capacity(self) -> int:
        """With no size, guess high: the input may be a sample, and buckets cannot be added."""
        return self.size or max(DEFAULT_CAPACITY, 2 * self.sample.count)

    @property
    def buckets(self) -> int:
        return math.ceil(self.capacity / PER_BUCKET)

    @property
    def measured(self) -> int:
        """The size of the measured set: the target, halved until it loads in seconds."""
        values = 1 + sum(share * len(record) for share, (_, record) in self.sample.weighted())
        fitting = min(MOST_RECORDS, MOST_VALUES / values, MOST_BYTES / (self.sample.mean_bytes + 1))
        wanted = max(self.target / 100, MEASURED_WHOLE)
        return sample_size(self.target, int(max(min(fitting, wanted), FEWEST_RECORDS)))
