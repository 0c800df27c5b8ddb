"""Reads the best power meter that the node has, and gives each job its part."""

import asyncio
from collections.abc import Iterator, Sequence

from agent.collectors.energy.acpi import Acpi
from agent.collectors.energy.cray import Cray
from agent.collectors.energy.meter import MAX_PAUSE_SECONDS, PowerMeter
from agent.collectors.energy.rapl import Rapl
from agent.collectors.energy.shares import Metered, Shares
from agent.collectors.interface import Collector, Context, Fields, NodeFacts
from agent.collectors.polling import Poller
from agent.config import Config
from agent.formats.units import JOULES_A_KWH
from agent.formats.words import power_meter
from agent.jobs.snapshot import JobsSnapshot, LiveJob
from agent.records import Finding, JobEnded, JobRecord, StepRecord

METERS: tuple[type[PowerMeter], ...] = (Cray, Acpi, Rapl)  # the best first


class EnergyCollector(Collector):
    name = "energy"

    def __init__(self, context: Context, config: Config) -> None:
        super().__init__(context, config)
        meters = (kind(context) for kind in METERS)
        self._pollers = {meter: Poller(meter, context.sources) for meter in meters}
        self._meter: PowerMeter | None = None
        self._source: str | None = None
        self._watts: float | None = None
        self._shares = Shares(self.context.clock())
        self._between_ticks: asyncio.Task[None] | None = None

    @property
    def follows_jobs(self) -> bool:
        return bool(self._meter or self._shares.jobs)

    async def probe(self, node: NodeFacts) -> None:
        for poller in self._pollers.values():
            poller.search_again()

    async def measure(self, node: NodeFacts) -> None:
        self.close()
        self._meter = meter = await self._read_best()
        self._source, self._watts, metered = None, None, None
        if meter:
            poller, added_watts = self._pollers[meter], None if meter.has_gpus else node.gpu_watts
            self._source = meter.name + "+gpus" * (added_watts is not None)
            if joules := _rise(poller):
                metered = Metered(
                    own_joules=joules,
                    latest_watts=meter.latest_watts,
                    added_watts=added_watts or 0,
                    added_seconds=min(poller.seconds, node.gpu_seconds),
                    source=self._source,
                    has_gpus=meter.has_gpus or added_watts is not None,
                    gpu_watts_by_job=None if node.gpu_watts is None else node.gpu_watts_by_job,
                    cpus=len(node.online or ()),
                )
                self._watts = round(metered.joules / poller.seconds, 1)
            if self.context.watch and self.config.interval > MAX_PAUSE_SECONDS:
                self._between_ticks = asyncio.create_task(_keep_reading(poller))
        self._shares.tick(metered, self.context.clock())

    def node_fields(self, node: NodeFacts, jobs: JobsSnapshot) -> Fields:
        fields = {"power_watts": self._watts, "power_source": self._source}
        if not (joules := self._shares.metered_joules):
            return fields
        idle = None if jobs.allocations is None else round(self._shares.idle_joules, 1)
        return fields | {"energy_joules": round(joules, 1), "energy_idle_joules": idle}

    def findings(self, node: NodeFacts, jobs: JobsSnapshot) -> Iterator[Finding]:
        for meter in self._pollers:
            yield from (notes := list(meter.findings()))
            if meter is self._meter:
                if not notes:
                    yield Finding("power", "ok", f"the meter is {power_meter(meter.name)}")
                return

    def follow(self, jobs: Sequence[LiveJob]) -> None:
        self._shares.follow(jobs, self.context.clock())

    def restore(self, last: JobRecord | StepRecord) -> None:
        if isinstance(last, JobRecord) and last.energy_joules is not None:
            self._shares.restore(last)

    def job_fields(self, record: JobRecord | StepRecord) -> Fields:
        if isinstance(record, JobEnded):
            own = self._shares.end(record.job_key, self.context.clock())
        else:
            own = self._shares.jobs.get(record.job_key) if isinstance(record, JobRecord) else None
        if own is None or own.source is None:
            return {}
        factor = self.config.energy.carbon_grams_per_kwh
        return {
            "energy_joules": round(own.joules, 1),
            "energy_basis": "apportioned" if own.has_shared else "measured",
            "energy_source": own.source,
            "energy_seen_seconds": round(own.seconds, 2),
            "carbon_grams": factor and round(factor * own.joules / JOULES_A_KWH, 3),
        }

    def close(self) -> None:
        if self._between_ticks:
            self._between_ticks.cancel()
            self._between_ticks = None

    async def _read_best(self) -> PowerMeter | None:
        best = None
        for meter, poller in self._pollers.items():
            if best:
                poller.skip()
            elif poller.is_due:
                await poller.tick()
                best = meter if poller.is_found else None
        return best


def _rise(poller: Poller[float]) -> float | None:
    """The joules between its last two readings. No node draws nothing, so 0 is no figure."""
    before, latest = poller.before, poller.latest
    return latest - before if before is not None and latest and latest > before else None


async def _keep_reading(poller: Poller[float]) -> None:
    """So that no wrap is missed. Only the next tick publishes what these readings add up to."""
    while True:
        await asyncio.sleep(MAX_PAUSE_SECONDS)
        if not await poller.read():
            poller.latest = None
            return
