"""How many of a step's threads do its work, from their CPU times at each census.

In each interval the threads of a task are ranked by their work, and the work is added up by rank.
So programs that run one after another count as one thread, and a pool that works in bursts counts
in full. The work of threads that came and went between two censuses belongs to no rank. Nor does
that of a program's last interval, since the next census does not find the program. So for one
interval, work that went on at its steady rate counts as that of the busy threads.
"""

from collections.abc import Mapping, Sequence
from itertools import zip_longest

from msgspec import Struct

MIN_BUSY_SHARE = 0.05  # of the busiest thread's work
MIN_STEADY_SHARE = 0.95  # of an interval's work, which the threads that were seen must have done


class Threads(Struct, frozen=True, kw_only=True):
    seconds_by_rank: tuple[float, ...] = ()
    continued_seconds: float = 0.0  # the most unseen work of an interval that kept a steady rate
    # As of the latest census:
    seconds_by_id: Mapping[int, float] = {}
    at: float | None = None
    cpu_seconds: float = 0.0
    steady_cpus: float = 0.0  # how many were busy before it, if the threads that it saw did it all

    def add(
        self, tasks: Sequence[Mapping[int, float]], cpu_seconds: float, now: float
    ) -> "Threads":
        before = self.seconds_by_id
        ranked = [
            sorted(
                (max(0.0, each - before.get(id_, 0)) for id_, each in task.items()), reverse=True
            )
            for task in tasks
        ]
        seen, worked = sum(map(sum, ranked)), cpu_seconds - self.cpu_seconds
        elapsed = 0 if self.at is None else now - self.at
        is_steady = elapsed > 0 and seen >= MIN_STEADY_SHARE * worked
        return Threads(
            seconds_by_rank=tuple(
                map(sum, zip_longest(self.seconds_by_rank, *ranked, fillvalue=0))
            ),
            continued_seconds=max(self.continued_seconds, self._continued(cpu_seconds, now) - seen),
            seconds_by_id={id_: each for task in tasks for id_, each in task.items()},
            at=now,
            cpu_seconds=cpu_seconds,
            steady_cpus=worked / elapsed if is_steady else 0.0,
        )

    def busy(self, cpu_seconds: float | None, end: float | None) -> tuple[int, float] | None:
        """How many threads of a task were busy, and the CPU time of those of all the tasks."""
        ranks = self.seconds_by_rank
        if not (ranks and ranks[0] and self.at is not None and cpu_seconds is not None):
            return None
        busy = [seconds for seconds in ranks if seconds >= MIN_BUSY_SHARE * ranks[0]]
        continued = max(self.continued_seconds, self._continued(cpu_seconds, end or self.at))
        return len(busy), round(min(cpu_seconds, sum(busy) + continued), 2)

    def _continued(self, cpu_seconds: float, until: float) -> float:
        """The work since the latest census, as far as it kept to the steady rate."""
        return min(self.steady_cpus * (until - (self.at or until)), cpu_seconds - self.cpu_seconds)
