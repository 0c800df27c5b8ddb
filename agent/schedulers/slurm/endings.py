"""How a job has ended, from `scontrol show job` or from the environment of an Epilog."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from agent.schedulers.reported import Outcome

NOT_PLACED = ("PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "SPECIAL_EXIT")

_FINAL = {"COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "OUT_OF_MEMORY", "PREEMPTED"}
_FINAL |= {"NODE_FAIL", "BOOT_FAIL", "DEADLINE"}
# Until every node's Epilog is over the state reads COMPLETING. The reason can tell what that hides.
_HIDING = ("COMPLETING", "STAGE_OUT")
_STATE_OF_REASON = {
    "TimeLimit": "TIMEOUT",
    "OutOfMemory": "OUT_OF_MEMORY",
    "NonZeroExitCode": "FAILED",
    "RaisedSignal": "FAILED",
}
_OOM_SIGNAL = 125  # Slurm's mark of an OOM kill, and no real signal


class Standing(NamedTuple):
    """What the controller says of the latest run of a job."""

    state: str | None = None
    reason: str | None = None
    exit_status: str | None = None  # the code and the signal: 0:15
    restarts: int | None = None

    @property
    def is_ending(self) -> bool:
        return self.state in _HIDING

    def outcome(self, restarts: int | None) -> Outcome | None:
        """The outcome of the run which began after this many `restarts`, if it is known yet."""
        has_restarted = restarts is not None and (self.restarts or 0) > restarts
        if has_restarted or self.state in NOT_PLACED:
            return Outcome(state="REQUEUED")
        if restarts is None and self.restarts:  # the answer may be about a later run
            return None
        state = self.state if self.state in _FINAL else None
        if self.is_ending:
            state = _STATE_OF_REASON.get((self.reason or "").partition(":")[0])
        return _with_status(state, self.exit_status) if state else None


def of_epilog(env: Mapping[str, str]) -> Outcome:
    """The outcome that an Epilog sees: no state, and 0:0 after a cancel or timeout too."""
    return _with_status(None, env.get("SLURM_JOB_EXIT_CODE2") or _decoded(env))


def _decoded(env: Mapping[str, str]) -> str | None:
    status = env.get("SLURM_JOB_EXIT_CODE", "")  # as wait() gives it
    is_valid = re.fullmatch(r"[0-9]{1,5}", status)
    return f"{int(status) >> 8}:{int(status) & 0x7F}" if is_valid else None


def _with_status(state: str | None, status: str | None) -> Outcome:
    if not (match := re.fullmatch(r"([0-9]{1,3}):([0-9]{1,3})", status or "")):
        return Outcome(state=state)
    code, signal = int(match[1]), int(match[2])
    if signal == _OOM_SIGNAL:
        return Outcome(state=state or "OUT_OF_MEMORY")
    return Outcome(state=state, exit_code=None if signal else code, exit_signal=signal or None)
