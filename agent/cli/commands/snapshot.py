"""Save the files that the agent reads, as a root that gives the same records.

It is for bug reports and tests. It holds job ids, users' names, the host name, one reading of the
GPUs, each NFS mount's server and path, the names of the jobs' programs, and the name and account of
each declared job, but no user's command line or environment. Unpack it into an empty directory, and
give that to --root.
"""

import argparse
import asyncio
import io
import json
import os
import tarfile
import time

from msgspec.structs import replace

from agent import __version__, paths
from agent.cli import complain, options
from agent.collectors.gpus import saved
from agent.config import Config
from agent.config.settings import ControllerSettings, TopologySettings
from agent.errors import AgentError, UsageError, cause, printable
from agent.formats.words import counted
from agent.monitor.monitor import Monitor
from agent.node.recording import RecordingRoot
from agent.schedulers.declared.files import DIRECTORY, PRIVATE_SUFFIX
from agent.schedulers.registry import BUILT_IN

EXAMPLE = "node-agent snapshot node.tar.gz"

FORMAT_VERSION = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("out", metavar="OUT.tar.gz", help="a new file, which gets mode 0600")
    options.add_root(parser, "the root to capture (default /)")
    options.add_config(parser)


def run(args: argparse.Namespace) -> int:
    root, steps = asyncio.run(_capture(options.origin(args).load()))
    try:
        descriptor = os.open(args.out, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except OSError as error:
        raise UsageError(f"{args.out}: {cause(error)}") from None
    try:
        with open(descriptor, "wb") as out:
            _pack(root, out)
    except OSError as error:
        os.unlink(args.out)
        raise AgentError(f"{args.out}: {cause(error)}") from None
    print(printable(f"{args.out}: {counted(len(root.files), 'file')}, {counted(steps, 'step')}"))
    return 0


async def _capture(config: Config) -> tuple[RecordingRoot, int]:
    # Without lstopo and scontrol: a snapshot holds only files, so it could not replay their output.
    topology = TopologySettings(source="sysfs", timeout=config.topology.timeout)
    config = replace(config, topology=topology, controller=ControllerSettings())
    root = RecordingRoot(config.root, (each for known in BUILT_IN for each in known.excerpts))
    monitor = Monitor(config, root=root)
    await monitor.once()
    snapshot = monitor.snapshot_with_setup()  # so that `doctor` can read the copy too
    assert snapshot.setup
    for path, excerpt in snapshot.setup.scheduler_files.items():
        root.files.setdefault(path, excerpt.encode())
    root.identity(DIRECTORY)
    if reading := monitor.gpus.last_reading:
        root.files[saved.FILE] = saved.text_of(reading)
    for error in snapshot.failures.values():
        complain(error)

    steps = snapshot.workload.step_samples
    owners = {f"{step.user}:x:{step.uid}:{step.uid}:::\n" for step in steps if step.user}
    root.files["etc/passwd"] = "".join(sorted(owners)).encode()
    about = {"version": FORMAT_VERSION, "agent": __version__, "taken": int(time.time())}
    root.files[paths.SNAPSHOT_MARK] = json.dumps(about).encode() + b"\n"
    return root, len(steps)


def _pack(root: RecordingRoot, out: io.BufferedWriter) -> None:
    with tarfile.open(fileobj=out, mode="w:gz") as archive:
        for path in sorted(root.directories | root.files.keys()):
            entry, data = tarfile.TarInfo(path), root.files.get(path)
            entry.mtime = int(time.time())
            if data is None:
                entry.type, entry.mode = tarfile.DIRTYPE, 0o755
            else:
                entry.size = len(data)
                entry.mode = 0o600 if path.endswith(PRIVATE_SUFFIX) else 0o644
            archive.addfile(entry, io.BytesIO(data or b""))
