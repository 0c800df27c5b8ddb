"""Packs the runs that are next to go to the hub."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from agent.formats.units import KIB
from agent.records import Gap, Parcel, Position
from agent.runs.document import Document, pack
from agent.runs.job_line import line_of

# A batch ends with the run that reaches one of these.
MAX_RUNS = 100
MAX_STEPS = 2000
MAX_BYTES = 256 * KIB


@dataclass
class Outgoing:
    history: str
    after: Position
    up_to: Position
    parcels: dict[str, Parcel] = field(default_factory=dict)  # by `job_key`
    gaps: list[Gap] = field(default_factory=list)
    complete_from: float | None = None
    unsent: int = 0  # the ends of jobs and steps that the hub lacks, with these
    has_more_ends: bool = False
    _steps: int = 0

    @property
    def is_full(self) -> bool:
        size = sum(len(parcel.packed) for parcel in self.parcels.values())
        return len(self.parcels) >= MAX_RUNS or self._steps >= MAX_STEPS or size >= MAX_BYTES

    def add(self, documents: Iterable[Document]) -> None:
        for document in documents:
            job, (since, until) = document.job, line_of(document.job).span
            parcel = Parcel(job.job, max(0.0, since), until, pack(document))
            self.parcels[job.job_key] = parcel
            self._steps += len(document.steps)
