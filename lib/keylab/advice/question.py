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
FEWEST_RECORDS = 2_000  # halved, it is still enough for a forecast
UNSAMPLED = 25_000  # so few are simply measured
DEFAULT_CAPACITY = 1_000_000  # its buckets cost under 1 MB, however few records come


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
        """The number of buckets is for good, and an input of no stated size may be a sample."""
        return self.size or max(DEFAULT_CAPACITY, 2 * self.sample.count)

    @property
    def buckets(self) -> int:
        return math.ceil(self.capacity / PER_BUCKET)

    @property
    def measured(self) -> int:
        values = 1 + sum(share * len(record) for share, (_, record) in self.sample.weighted())
        fitting = min(MOST_RECORDS, MOST_VALUES / values, MOST_BYTES / (self.sample.mean_bytes + 1))
        wanted = max(self.target / 100, UNSAMPLED)
        return sample_size(self.target, int(max(min(fitting, wanted), FEWEST_RECORDS)))
