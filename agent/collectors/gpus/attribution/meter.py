"""What the readings of the GPUs add up to, for one job or step."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from msgspec.structs import asdict

from agent.collectors.gpus.messages import GpuId, Xid
from agent.collectors.gpus.track import Track
from agent.node.pci import in_pci_order
from agent.records import GpuTotals, GpuUse
from agent.runs.figures import highest
from agent.runs.gpu_fields import gpu_fields, of_whole_life, rounded_sum
from agent.runs.gpu_totals import Figures

_MAX_XIDS = 8


class GpuPart(NamedTuple):
    """A job's or a step's part of one GPU, in one reading."""

    figures: Figures
    seconds: float
    mem_bytes: int | None = 0
    has_processes: bool = False
    mem_total_bytes: int | None = None  # the GPU's own


class _Track(Track, kw_only=True):
    given: bool | None = None
    has_had_processes: bool = False
    mem_used: int | None = None
    mem_peak: int | None = None
    mem_total: int | None = None
    idle_seconds: float | None = None  # since it was last busy, or its work was unclear
    xids: tuple[int, ...] = ()

    def take(self, part: GpuPart | None) -> None:
        if part is None:
            self.latest = None
            return
        self.add(part.figures, part.seconds)
        idle = part.figures.idle
        self.idle_seconds = (
            None if idle is None else round((self.idle_seconds or 0) + part.seconds, 3) * idle
        )
        self.mem_total = part.mem_total_bytes or self.mem_total
        self.has_had_processes |= part.has_processes
        self.mem_used, self.mem_peak = part.mem_bytes, highest(self.mem_peak, part.mem_bytes)

    @property
    def opened(self) -> bool | None:
        """A process that is too short to be listed still shows, as time that the GPU was busy."""
        busy_now = self.latest.busy_percent if self.latest else None
        if self.has_had_processes or self.totals.busy_seconds or busy_now:
            return True
        was_seen = self.totals.seen_seconds or busy_now is not None
        return False if was_seen and not self.totals.unclear_seconds else None

    def use(self, gpu: GpuId) -> GpuUse:
        figures = self.since_tick()
        return GpuUse(
            **gpu._asdict(),
            **asdict(figures),
            given=self.given,
            opened=self.opened,
            idle=figures.idle,
            idle_seconds=self.idle_seconds,
            mem_used_bytes=self.mem_used if self.latest else None,
            mem_peak_bytes=self.mem_peak,
            mem_total_bytes=self.mem_total,
            xids=self.xids,
            totals=self.totals,
        )


class GpuMeter:
    def __init__(self) -> None:
        self.is_new = True  # its first reading is partly of the time before it began
        self.mem_used: int | None = None  # of all its GPUs, when they were last read
        self.mem_peak: int | None = None
        self._tracks: dict[GpuId, _Track] = {}
        self._any_other = _Track(given=True)  # stands for each GPU that it has not been seen on
        self._unnamed = 0
        self._resting_since: float | None = None

    @classmethod
    def resumed(cls, uses: Iterable[GpuUse], mem_peak: int | None) -> "GpuMeter":
        """From a record that an earlier run of the agent wrote."""
        meter = cls()
        meter.mem_peak = mem_peak
        for use in uses:
            track = _Track(totals=use.totals, at_tick=use.totals, given=use.given, xids=use.xids)
            track.has_had_processes, track.mem_peak = bool(use.opened), use.mem_peak_bytes
            track.idle_seconds, track.mem_total = use.idle_seconds, use.mem_total_bytes
            if use.address or use.uuid:
                meter._tracks[GpuId(use.address, use.uuid, use.instance)] = track
                unused = GpuTotals(seen_seconds=use.totals.seen_seconds)
                meter._any_other = _Track(totals=unused, at_tick=unused, given=True)
            else:
                meter._any_other, meter._unnamed = track, meter._unnamed + 1
        return meter

    @property
    def gpus(self) -> Iterable[GpuId]:
        """Those that it was given, or has had processes on."""
        return self._tracks.keys()

    @property
    def watts(self) -> float:
        """Of the GPUs that it has to itself."""
        return sum(track.watts or 0 for track in self._tracks.values())

    def give(self, count: int, named: set[GpuId] | None) -> None:
        """A GPU that it was wrongly taken to have is forgotten, unless it has used it."""
        for gpu in named or ():
            self._track(gpu)
        for gpu, track in list(self._tracks.items()):
            track.given = None if named is None else gpu in named
            if not (track.given or track.has_had_processes):
                del self._tracks[gpu]
        self._unnamed = count if named is None else 0

    def add(self, parts: Mapping[GpuId, GpuPart], of_any_other: GpuPart | None) -> None:
        """A GPU of its own that has no part could not be read."""
        for gpu in (gpu for gpu, part in parts.items() if part.has_processes):
            self._track(gpu)
        for gpu, track in self._tracks.items():
            track.take(parts.get(gpu))
        self._any_other.take(of_any_other)
        amounts = [track.mem_used for track in self._tracks.values() if track.latest]
        if amounts or self._unnamed:
            self.mem_used = None if None in amounts else sum(filter(None, amounts))
            self.mem_peak = highest(self.mem_peak, self.mem_used)
        self.is_new = False

    def rest(self, now: float) -> None:
        """It has no task. That time counts in its totals only if it gets one again."""
        if self._resting_since is None:
            self._resting_since = now
        self._add_rest(0)

    def wake(self, now: float) -> None:
        if self._resting_since is not None:
            self._add_rest(now - self._resting_since)
            self._resting_since, self.is_new = None, True
            self.tick()
            self.go_stale()

    def add_xid(self, xid: Xid) -> None:
        for gpu, track in self._tracks.items():
            if xid.number is not None and xid.is_of(gpu):
                track.xids = tuple(dict.fromkeys((*track.xids, xid.number)))[:_MAX_XIDS]

    def go_stale(self) -> None:
        for track in (*self._tracks.values(), self._any_other):
            track.latest = None

    def tick(self) -> None:
        for track in (*self._tracks.values(), self._any_other):
            track.at_tick = track.totals

    def fields_since_tick(self, *, is_job: bool) -> dict[str, Any]:
        if not (uses := self._uses()):
            return {}
        # A step's mean is over the GPUs that it is on now.
        current = [u for u in uses if is_job or u.busy_percent != 0 or u.mem_used_bytes != 0]
        return gpu_fields(uses, current or uses, is_job) | {
            "gpu_mem_used_bytes": rounded_sum(use.mem_used_bytes for use in uses),
            "gpu_mem_peak_bytes": self.mem_peak,
        }

    def fields_at_end(self, *, is_job: bool) -> dict[str, Any]:
        self.go_stale()  # one reading alone says nothing of a life
        fields = of_whole_life(self._uses(), is_job=is_job)
        memory = {"gpu_mem_used_bytes": self.mem_used, "gpu_mem_peak_bytes": self.mem_peak}
        return fields and fields | memory

    def _uses(self) -> tuple[GpuUse, ...]:
        """Since the last tick. The GPUs that it has used are taken to be among the unnamed."""
        gpus = sorted(self._tracks, key=lambda gpu: (in_pci_order(gpu.address), gpu.instance or 0))
        named = tuple(self._tracks[gpu].use(gpu) for gpu in gpus)
        unnamed = self._unnamed - len(named)
        return named + (self._any_other.use(GpuId()),) * unnamed if unnamed > 0 else named

    def _add_rest(self, seconds: float) -> None:
        for track in (*self._tracks.values(), self._any_other):
            sm = 0.0 if track.totals.sm_seen_seconds else None
            track.take(GpuPart(Figures(busy_percent=0.0, sm_percent=sm, shared=False), seconds))

    def _track(self, gpu: GpuId) -> None:
        """Until now it did nothing on that GPU, and that time counts in its mean."""
        if gpu in self._tracks:
            return
        # A GPU that is failing may give no UUID.
        same = (each for each in self._tracks if None in (each.uuid, gpu.uuid))
        if known := next((each for each in same if each._replace(uuid=gpu.uuid) == gpu), None):
            self._tracks[gpu] = self._tracks.pop(known)
        else:
            other = self._any_other
            self._tracks[gpu] = _Track(
                totals=other.totals, at_tick=other.at_tick, idle_seconds=other.idle_seconds
            )
