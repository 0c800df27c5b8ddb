"""How busy an NVIDIA GPU has been since its last reading, and for which processes."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from statistics import fmean
from typing import Any

import pynvml

from agent.collectors.gpus.driver.nvml import Calls

_METRICS = (pynvml.NVML_GPM_METRIC_GRAPHICS_UTIL, pynvml.NVML_GPM_METRIC_SM_UTIL)
# On some Blackwell GPUs the first tells nothing of a process that is at work.
_BY_PROCESS = (pynvml.nvmlDeviceGetProcessUtilization, pynvml.nvmlDeviceGetProcessesUtilizationInfo)
_CLEARLY_BUSY_PERCENT = 10  # below it, each process's own share may round to 0


class Gpm:
    """The counters of Hopper and later, which are the only ones that a MIG instance has."""

    def __init__(self, call: Calls, take: Callable[..., Any], *where: Any) -> None:
        self._call = call
        self._take = take
        self._where = where
        self._spare = call(pynvml.nvmlGpmSampleAlloc)
        self._last = call(pynvml.nvmlGpmSampleAlloc)
        self._has_last = False

    def read(self) -> tuple[float | None, float | None]:
        """The percentages of the time that it was busy, and of its SMs that were active."""
        if self._spare is None or self._last is None:
            return None, None
        had_last, before, now = self._has_last, self._last, self._spare
        self._has_last = self._call(self._take, *self._where, now) is not None
        self._spare, self._last = before, now
        if not (had_last and self._has_last):
            return None, None
        query = pynvml.c_nvmlGpmMetricsGet_t(
            version=pynvml.NVML_GPM_METRICS_GET_VERSION,
            numMetrics=len(_METRICS),
            sample1=before,
            sample2=now,
        )
        for metric, number in zip(query.metrics, _METRICS, strict=False):
            metric.metricId = number
        if self._call(pynvml.nvmlGpmMetricsGet, query) is None:
            return None, None
        return _percent(query.metrics[0]), _percent(query.metrics[1])


class Samples:
    """The driver's own samples, of which it keeps about 12 s.

    Each call passes back the newest timestamp that it was given, since the driver's clock is not
    the agent's. Drivers return entries that are older than that, and figures above 100.
    """

    def __init__(self, call: Calls, handle: Any) -> None:
        self._call = call
        self._handle = handle
        self._newest = 0
        self._newest_of_processes = 0

    def of_gpu(self) -> float | None:
        """The mean of the new samples, or without any, the GPU's figure for just now."""
        kind, since = pynvml.NVML_GPU_UTILIZATION_SAMPLES, self._newest
        _, samples = self._call(pynvml.nvmlDeviceGetSamples, self._handle, kind, since) or (0, ())
        new = [each for each in samples if each.timeStamp > since and each.sampleValue.uiVal <= 100]
        if new:
            self._newest = max(each.timeStamp for each in new)
            return round(fmean(each.sampleValue.uiVal for each in new), 1)
        rates = self._call(pynvml.nvmlDeviceGetUtilizationRates, self._handle)
        return float(rates.gpu) if rates is not None and rates.gpu <= 100 else None

    def of_processes(self, gpu_busy_percent: float | None) -> dict[int, float | None] | None:
        """By pid, and without those that were idle. None if the GPU does not tell."""
        since, busy, figures = self._newest_of_processes, gpu_busy_percent or 0, None
        for function in _BY_PROCESS:
            samples = self._call(function, self._handle, since, empty=())
            if samples is not None:
                figures = self._means(samples, since) or figures or {}
                if not busy or any(percent != 0 for percent in figures.values()):
                    return figures
        return None if busy >= _CLEARLY_BUSY_PERCENT else figures

    def _means(self, samples: Iterable[Any], since: int) -> dict[int, float | None]:
        by_pid: dict[int, list[int]] = defaultdict(list)
        for sample in (each for each in samples if each.pid and each.timeStamp > since):
            figures = by_pid[sample.pid]
            if sample.smUtil <= 100:
                figures.append(sample.smUtil)
                self._newest_of_processes = max(self._newest_of_processes, sample.timeStamp)
        return {pid: round(fmean(own), 1) if own else None for pid, own in by_pid.items()}


def _percent(metric: Any) -> float | None:
    is_sane = metric.nvmlReturn == pynvml.NVML_SUCCESS and 0 <= metric.value < 101  # and not NaN
    return min(100.0, round(metric.value, 1)) if is_sane else None
