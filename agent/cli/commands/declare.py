"""Tell the agent what a job or a step was given, or that it is over.

A declared step needs no cgroup. A declared job gives its figures to those of its steps that have
no others. Declaring again replaces the figures.
"""

import argparse
import os
from contextlib import suppress

from agent.cli import options
from agent.errors import SourceError, UsageError
from agent.formats.units import parse_count
from agent.node.root import Root
from agent.schedulers.declared import files as declarations

EXAMPLE = "node-agent declare --job 812 --cpus 8 --mem 32G --uid 1001 --gpus 0,1"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    an_id = options.checked(declarations.parse_id)
    parser.add_argument("--job", metavar="J", type=an_id, required=True, help="the job's id")
    parser.add_argument(
        "--step", metavar="S", type=an_id, help="the step's id; without it, the job is declared"
    )
    options.add_step_size(parser)
    parser.add_argument("--uid", metavar="U", type=options.checked(parse_count), help="the owner")
    parser.add_argument(
        "--gpus",
        metavar="IDS",
        type=options.checked(declarations.parse_gpu_ids),
        help="such as 0,2-3; '' for none",
    )
    parser.add_argument(
        "--slurm-prolog",
        action="store_true",
        help="take the job's owner, CPUs and GPUs from the environment of a Slurm Prolog",
    )
    parser.add_argument(
        "--remove", action="store_true", help="withdraw it, and with a job all its steps"
    )
    options.add_root(parser, "the root that the agent reads (default /)")
    options.add_config(parser)


def run(args: argparse.Namespace) -> int:
    # A broken system config must not keep a prolog from declaring.
    root = Root(args.root or (options.origin(args).load().root if args.config else "/"))
    root.require_node()
    subject = declarations.Subject(args.job, args.step)
    if args.remove:
        declarations.withdraw(root, subject)
        return 0
    try:
        declaration = _from_prolog(args, root) if args.slurm_prolog else _from_flags(args)
    except ValueError as error:
        raise UsageError(str(error)) from None
    declarations.declare(root, subject, declaration)
    return 0


def _from_flags(args: argparse.Namespace) -> declarations.Declaration:
    options.check_step_size(args)
    return declarations.Declaration(
        cpus=args.cpus or 0,
        node_tasks=args.tasks or 0,
        cpus_per_task=args.cpus_per_task or 0,
        mem_mb=args.mem,
        uid=args.uid,
        gpus=args.gpus,
    )


def _from_prolog(args: argparse.Namespace, root: Root) -> declarations.Declaration:
    from agent.schedulers.slurm import prolog
    from agent.topology.sysfs import read_sysfs

    if args.step or _from_flags(args) != declarations.Declaration():
        raise UsageError("--slurm-prolog cannot go with --step, or with a figure of the job")
    cores = threads = 0
    with suppress(SourceError):  # which costs only the CPUs
        hardware = read_sysfs(root)
        # A kernel that describes no CPU knows of no threads, so each CPU is a core.
        is_described = any(cpu.socket is not None for cpu in hardware.cpus)
        cores, threads = (hardware.cores, hardware.threads) if is_described else (1, 1)
    return prolog.declaration(os.environ, root, cores=cores, threads=threads)
