"""What an NVIDIA GPU says of its own condition."""

from collections.abc import Iterator
from typing import Any

import pynvml

from agent.gpus.messages import Condition
from agent.gpus.nvml import Calls, number

# Heat, or the power supply. The power cap, which is normal under load, is not among them.
_SLOWDOWNS = 0x8 | 0x20 | 0x40 | 0x80
_RECOVERY_ACTIONS = {
    pynvml.NVML_GPU_RECOVERY_ACTION_GPU_RESET: "a reset",
    pynvml.NVML_GPU_RECOVERY_ACTION_NODE_REBOOT: "a reboot",
    pynvml.NVML_GPU_RECOVERY_ACTION_DRAIN_P2P: "a drain of its peer-to-peer work",
    pynvml.NVML_GPU_RECOVERY_ACTION_DRAIN_AND_RESET: "a drain and a reset",
}


def condition_of(call: Calls, handle: Any) -> Condition:
    def errors(kind: int, counter: int) -> int | None:
        return number(call(pynvml.nvmlDeviceGetTotalEccErrors, handle, kind, counter))

    uncorrected = pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED
    return Condition(
        faults=tuple(_faults(call, handle)),
        ecc_corrected=errors(pynvml.NVML_MEMORY_ERROR_TYPE_CORRECTED, pynvml.NVML_VOLATILE_ECC),
        ecc_uncorrected=errors(uncorrected, pynvml.NVML_VOLATILE_ECC),
        ecc_uncorrected_lifetime=errors(uncorrected, pynvml.NVML_AGGREGATE_ECC),
    )


def is_throttled(call: Calls, handle: Any) -> bool | None:
    reasons = call(pynvml.nvmlDeviceGetCurrentClocksEventReasons, handle)
    if reasons is None:  # older drivers have another name for it
        reasons = call(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons, handle)
    return None if number(reasons) is None else bool(reasons & _SLOWDOWNS)


def _faults(call: Calls, handle: Any) -> Iterator[str]:
    *_, is_pending, has_failed = call(pynvml.nvmlDeviceGetRemappedRows, handle) or (0, 0)
    if has_failed == 1:
        yield "that it failed to remap a row of its memory"
    if is_pending == 1:
        yield "that it needs a reset to remap a row of its memory"
    field = pynvml.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION
    for value in call(pynvml.nvmlDeviceGetFieldValues, handle, [field]) or ():
        action = value.value.uiVal
        if value.nvmlReturn == pynvml.NVML_SUCCESS and 0 < action < 2**32 - 1:
            asked = _RECOVERY_ACTIONS.get(action, f"recovery action {action}")
            yield f"that its driver asks for {asked}"
