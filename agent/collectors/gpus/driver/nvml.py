"""Makes NVML's calls through NVIDIA's binding, and gives each of its errors the right answer."""

import ctypes
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import pynvml

from agent.collectors.gpus.driver.vendor import DriverError
from agent.collectors.gpus.messages import Call, Trace

DENIED = (
    "the agent may not open /dev/nvidia*: check their modes, and that the unit has "
    "DeviceAllow=char-195 and char-nvidia*; restart it if the driver was loaded later"
)

_TRIES = 3  # for a list that grows between the call for its size and the call for its entries
_LASTING = 3  # a call that gives an unknown error in so many readings in a row is reported

_LACKING = {pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND}
_DENIALS = {pynvml.NVML_ERROR_NO_PERMISSION, pynvml.NVML_ERROR_OPERATING_SYSTEM}
# The binding raises "success" where the size of a list turns out to be 0.
_EMPTY = {pynvml.NVML_ERROR_NOT_FOUND, pynvml.NVML_ERROR_TIMEOUT, pynvml.NVML_SUCCESS}
_FAULTS = {
    pynvml.NVML_ERROR_GPU_IS_LOST: "that it is lost",
    pynvml.NVML_ERROR_RESET_REQUIRED: "that it needs a reset",
}
_NAMES = {
    getattr(pynvml, name): name.removeprefix("NVML_ERROR_")
    for name in dir(pynvml)
    if name.startswith("NVML_ERROR_")
}


class FaultError(Exception):
    """The GPU has failed, so that no call on it is worth making."""


class Calls:
    """The calls on one GPU, or on none. It remembers how each has fared."""

    def __init__(self, gpu: str, trace: Trace | None) -> None:
        self.gpu = gpu
        self.last = ""
        self.code: int | None = None  # the error of the last call
        self.denied: set[str] = set()
        self.answers = 0
        self.unknown_errors = 0
        self._trace = trace
        self._lacking: set[str] = set()
        self._failed: set[str] = set()  # with an unknown error, in this reading
        self._readings_failed: Counter[str] = Counter()  # in a row

    def end_reading(self) -> set[str]:
        """Returns the calls that keep giving an unknown error."""
        counts = Counter({name: self._readings_failed[name] + 1 for name in self._failed})
        self._failed, self._readings_failed = set(), counts
        return {name for name, count in counts.items() if count >= _LASTING}

    def __call__(self, function: Callable[..., Any], *arguments: Any, empty: Any = None) -> Any:
        """The result, `empty` if there is nothing to give, or else None. Raises `FaultError`."""
        name = function.__name__
        if name in self._lacking:
            return None
        for _ in range(_TRIES):
            result = self._timed(function, arguments)
            if self.code != pynvml.NVML_ERROR_INSUFFICIENT_SIZE:
                break
        self.answers += self.code is None
        if self.code == pynvml.NVML_ERROR_UNKNOWN:
            self.unknown_errors += 1
            self._failed.add(name)
        (self.denied.add if self.code in _DENIALS else self.denied.discard)(name)
        if self.code in _FAULTS:
            raise FaultError(_FAULTS[self.code])
        if self.code in _LACKING:
            self._lacking.add(name)
        return empty if self.code in _EMPTY else result

    def why_not(self) -> str:
        """Why the last call gave nothing."""
        hint = f"; {DENIED}" if self.code in _DENIALS else ""
        return f"{self.last} gave {_NAMES.get(self.code, self.code)}{hint}"

    def _timed(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        self.last, self.code, result, began = function.__name__, None, None, time.monotonic()
        try:
            result = function(*arguments)
        except pynvml.NVMLError as error:
            self.code = error.value
        if self._trace and self.code != pynvml.NVML_ERROR_TIMEOUT:
            outcome = _NAMES.get(self.code, str(self.code)) if self.code else _shown(result)
            self._trace(Call(self.gpu, self.last, outcome, time.monotonic() - began))
        return result


def start(library: str | None, trace: Trace | None) -> int:
    """Load the library, which opens the devices. How many GPUs it has. Raises `DriverError`."""
    try:
        pynvml.nvmlLib = ctypes.CDLL(library or "libnvidia-ml.so.1")
    except OSError as error:
        raise DriverError(f"{error}; install NVIDIA's library, or set gpus.nvml_library") from None
    call = Calls("", trace)
    try:
        call(pynvml.nvmlInit)
        count = None if call.code else call(pynvml.nvmlDeviceGetCount)
    except FaultError as fault:
        problem = f"expected working GPUs, but NVIDIA's driver says of one {fault}"
        raise DriverError(call.why_not(), problem) from None
    if count is not None:
        call(pynvml.nvmlSystemGetDriverVersion)  # for the trace
        return int(count)
    if call.code == pynvml.NVML_ERROR_DRIVER_NOT_LOADED:
        raise DriverError("NVIDIA's driver is not loaded, or /dev/nvidiactl is missing or denied")
    if call.code == pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH:
        problem = "expected NVIDIA's driver and library to be of one version, found two; reboot"
        raise DriverError(call.why_not(), problem)
    raise DriverError(call.why_not(), f"cannot read NVIDIA's GPUs: {call.why_not()}")


def number(value: int | None) -> int | None:
    """NVML sets all 64 bits of a figure that it does not have."""
    return value if value is not None and value < 2**50 else None


def small_number(value: int | None) -> int | None:
    """Likewise, for a figure of 32 bits."""
    return value if value is not None and value < 2**32 - 1 else None


def _shown(result: object) -> str:
    match result:
        case int() | str():
            return f"ok: {result}"
        case (int(), list() as entries) | (list() as entries):
            return f"ok: a list of {len(entries)}"
    return "ok"
