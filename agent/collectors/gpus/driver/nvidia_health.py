"""What an NVIDIA GPU says of its own condition."""

import ctypes
from collections.abc import Iterator
from typing import Any

import pynvml

from agent.collectors.gpus.driver.nvml import Calls, number, small_number
from agent.collectors.gpus.messages import REMAP_PENDING, RESET_ACTIONS, RESET_ASKED, Condition

# Heat, or the power supply. The power cap, which is normal under load, is not among them.
_SLOWDOWNS = 0x8 | 0x20 | 0x40 | 0x80

# The values of nvmlDeviceGpuRecoveryAction_t. Older bindings have no names for the later ones.
_NO_ACTION, _DRAIN_P2P, _RECOVER_IMEX = 0, 3, 5
_REPAIRS = {1: "a reset", 2: "a reboot", 4: "a drain and a reset", 6: "a bus reset", 7: "a reboot"}
_PASSING = (_NO_ACTION, _DRAIN_P2P, _RECOVER_IMEX)

_FIELDS = (
    pynvml.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION,
    pynvml.NVML_FI_DEV_RETIRED_PENDING_DBE,
    pynvml.NVML_FI_DEV_REMAPPED_PENDING,
    pynvml.NVML_FI_DEV_REMAPPED_FAILURE,
)
_REGISTERING = (pynvml.NVML_GPU_FABRIC_STATE_NOT_STARTED, pynvml.NVML_GPU_FABRIC_STATE_IN_PROGRESS)


def condition_of(call: Calls, handle: Any) -> Condition:
    def errors(kind: int, counter: int) -> int | None:
        return number(call(pynvml.nvmlDeviceGetTotalEccErrors, handle, kind, counter))

    unknown_errors = call.unknown_errors
    action, has_bad_page, *rows = _fields(call, handle)
    # The call is not supported while MIG has instances.
    *_, is_pending, has_failed = call(pynvml.nvmlDeviceGetRemappedRows, handle) or rows
    fabric_state, fabric_status = _fabric(call, handle)
    is_partial = call.unknown_errors > unknown_errors
    faults = {
        "that it failed to remap a row of its memory": has_failed == 1,
        "that it needs a reset to retire a page with a double-bit error": has_bad_page == 1,
        f"that its driver asks for {_REPAIRS.get(action or 0)}": action in _REPAIRS,
        "that it failed to join the NVLink fabric": _has_failed(fabric_state, fabric_status),
    }
    notes = {
        "will remap a row of its memory at its next reset": is_pending == 1,
        "is waiting for its peer-to-peer traffic to end": action == _DRAIN_P2P,
    }
    uncorrected = pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED
    return Condition(
        faults=tuple(fault for fault, is_found in faults.items() if is_found),
        notes=tuple(note for note, is_found in notes.items() if is_found),
        problems=tuple(_problems(action)),
        reset_flags=dict(_reset_flags(action, is_pending)),
        awaits_fabric=None if fabric_state is None else fabric_state in _REGISTERING,
        is_partial=is_partial,
        ecc_corrected=errors(pynvml.NVML_MEMORY_ERROR_TYPE_CORRECTED, pynvml.NVML_VOLATILE_ECC),
        ecc_uncorrected=errors(uncorrected, pynvml.NVML_VOLATILE_ECC),
        ecc_uncorrected_lifetime=errors(uncorrected, pynvml.NVML_AGGREGATE_ECC),
    )


def is_throttled(call: Calls, handle: Any) -> bool | None:
    reasons = call(pynvml.nvmlDeviceGetCurrentClocksEventReasons, handle)
    if reasons is None:  # older drivers have another name for it
        reasons = call(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons, handle)
    return None if number(reasons) is None else bool(reasons & _SLOWDOWNS)


def _fields(call: Calls, handle: Any) -> list[int | None]:
    values = call(pynvml.nvmlDeviceGetFieldValues, handle, list(_FIELDS))
    if values is None:
        return [None] * len(_FIELDS)
    return [
        small_number(each.value.uiVal) if each.nvmlReturn == pynvml.NVML_SUCCESS else None
        for each in values
    ]


def _fabric(call: Calls, handle: Any) -> tuple[int | None, int | None]:
    """The state and the status of its registration with the fabric manager."""
    for function, answer in (
        (pynvml.nvmlDeviceGetGpuFabricInfoV, pynvml.c_nvmlGpuFabricInfo_v2_t()),
        (pynvml.nvmlDeviceGetGpuFabricInfo, pynvml.c_nvmlGpuFabricInfo_t()),  # of older drivers
    ):
        if call(function, handle, ctypes.byref(answer)) is not None:
            return answer.state, answer.status
    return None, None


def _has_failed(fabric_state: int | None, status: int | None) -> bool:
    is_complete = fabric_state == pynvml.NVML_GPU_FABRIC_STATE_COMPLETED
    return is_complete and status not in (pynvml.NVML_SUCCESS, pynvml.NVML_ERROR_NOT_SUPPORTED)


def _problems(action: int | None) -> Iterator[str]:
    if action == _RECOVER_IMEX:
        yield "cannot share GPU memory with other nodes: nvidia-imex has died; restart it"
    elif action not in (None, *_PASSING, *_REPAIRS):
        yield f"cannot check the GPUs: their driver asks for an unknown recovery action, {action}"


def _reset_flags(action: int | None, is_pending: int | None) -> Iterator[tuple[str, bool]]:
    if action in (*RESET_ACTIONS, *_PASSING):
        yield RESET_ASKED, action in RESET_ACTIONS
    if is_pending in (0, 1):
        yield REMAP_PENDING, is_pending == 1
