"""List the node's GPUs, each with its use, its jobs and its health.

The daemon reads the GPUs only while a job may have one; --root / reads them now.

  GPU           its PCI address, and after a slash its instance
  BUSY          the share of the time since the last sample in which any kernel ran
  SM            how much of its multiprocessors that work kept active
  USED, MEMORY  its memory in use, and all of it
  POWER         at the last reading
  JOBS          those that were given it, or use it
  STATE         free, allocated, in use, shared, IDLE, throttled or FAILED
"""

import argparse
import os
import time

from agent import client, paths
from agent.cli import complain, options
from agent.cli.query import ask, print_json
from agent.errors import AgentError, NoAgentError, UsageError

EXAMPLE = "node-agent gpus --pause && nvidia-smi -r; node-agent gpus --resume"

_WAIT_SECONDS = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_mutually_exclusive_group()
    actions.add_argument(
        "--check", action="store_true", help="read them here, and print each call's result and time"
    )
    actions.add_argument(
        "--pause", action="store_true", help="have the agent close the GPUs, and wait until it has"
    )
    actions.add_argument("--resume", action="store_true", help="end the pause")
    actions.add_argument(
        "--forget", action="store_true", help="after a repair: forget past errors, and read afresh"
    )
    options.add_query(parser)


def run(args: argparse.Namespace) -> int:
    if args.check:
        from agent.cli.gpu_check import check

        return check(options.origin(args).load(), as_json=args.json)
    if args.pause or args.resume or args.forget:
        return _tell_agent(args)
    answer = ask(args, "gpus")
    if args.json:
        print_json({"host": answer["host"], **gpu} for gpu in answer["gpus"])
    else:
        from agent.cli.render.gpus import show_gpus

        show_gpus(answer)
    if answer["problem"]:
        raise AgentError(answer["problem"])
    return 0


def _tell_agent(args: argparse.Namespace) -> int:
    import msgspec

    from agent.collectors.gpus.forget import new_forget
    from agent.node import run_files

    if args.json:
        raise UsageError("--json cannot go with --pause, --resume or --forget")
    root = options.root_to_write(args)
    if args.forget:
        run_files.write(root, paths.GPU_FORGET, msgspec.to_builtins(new_forget(root)))
        return 0
    if args.pause:
        run_files.write(root, paths.GPU_PAUSE, {"time": int(time.time())})
    elif os.path.lexists(root.full(paths.GPU_PAUSE)):
        run_files.remove(root, paths.GPU_PAUSE)
    else:
        complain("the reading was not paused")
    if root.is_real or args.socket or args.config:
        _wait_for_daemon(options.socket_path(args), paused=args.pause)
    return 0


def _wait_for_daemon(socket: str, *, paused: bool) -> None:
    deadline = time.monotonic() + _WAIT_SECONDS
    while True:
        try:
            answer = client.ask(socket, "/v1/gpus")
        except NoAgentError:
            if os.path.exists(socket):
                raise
            return
        pid, mode = answer["reader_pid"], answer["mode"]
        has_closed_gpus = pid is None and mode not in ("idle", "reading")
        if has_closed_gpus if paused else mode != "paused":
            return
        if time.monotonic() > deadline:
            why = f"its reader, pid {pid}, cannot be ended" if pid else "does it read this root?"
            raise AgentError(f"the agent has not followed in {_WAIT_SECONDS} s: {why}")
        time.sleep(0.05)
