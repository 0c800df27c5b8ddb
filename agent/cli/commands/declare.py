"""Tell the agent what a job or a step was given, or that it is over.

A declared step needs no cgroup. A declared job gives its figures to those of its steps that have
no others. Declaring again replaces the figures. With --remove, it can say how a job ended.
"""

import argparse
import os
from contextlib import suppress

from agent.cli import options
from agent.errors import SourceError, UsageError
from agent.formats.units import parse_count, parse_positive
from agent.node.root import Root
from agent.schedulers.declared import files as declarations
from agent.schedulers.declared import outcomes
from agent.schedulers.reported import Outcome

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
    a_label = options.checked(declarations.parse_label)
    parser.add_argument("--account", metavar="A", type=a_label, default="", help="the job's")
    parser.add_argument("--partition", metavar="P", type=a_label, default="", help="or its queue")
    parser.add_argument(
        "--name", metavar="TEXT", type=declarations.parse_name, default="", help="the job's name"
    )
    parser.add_argument(
        "--nodes",
        metavar="N",
        type=options.checked(parse_positive),
        default=0,
        help="how many the job has",
    )
    parser.add_argument(
        "--time-limit",
        metavar="DURATION",
        type=options.checked(declarations.parse_time_limit),
        default=0,
        help="the job's, such as 90m, 8h or 8:00:00",
    )
    parser.add_argument(
        "--slurm-prolog",
        action="store_true",
        help="take what is known of the job from the environment of a Slurm Prolog",
    )
    parser.add_argument(
        "--remove", action="store_true", help="withdraw it, and with a job all its steps"
    )
    parser.add_argument(
        "--state",
        metavar="WORD",
        type=options.checked(outcomes.parse_state),
        help="with --remove, how the job ended, such as COMPLETED or TIMEOUT",
    )
    parser.add_argument(
        "--exit-code", metavar="N", type=options.checked(parse_count), help="likewise"
    )
    parser.add_argument(
        "--slurm-epilog",
        action="store_true",
        help="with --remove, take the exit code from the environment of a Slurm Epilog",
    )
    options.add_root(parser, "the root that the agent reads (default /)")
    options.add_config(parser)


def run(args: argparse.Namespace) -> int:
    root = options.root_to_write(args)
    subject = declarations.Subject(args.job, args.step)
    outcome = _outcome(args)
    if args.remove:
        try:
            if outcome != Outcome():
                outcomes.tell(root, args.job, outcome)
        finally:
            declarations.withdraw(root, subject)
        return 0
    try:
        declaration = _from_prolog(args, root) if args.slurm_prolog else _from_flags(args)
    except ValueError as error:
        raise UsageError(str(error)) from None
    declarations.declare(root, subject, declaration)
    if not args.step:
        outcomes.forget(root, args.job)
    return 0


def _outcome(args: argparse.Namespace) -> Outcome:
    given = Outcome(state=args.state, exit_code=args.exit_code)
    if (args.slurm_epilog or given != Outcome()) and (args.step or not args.remove):
        raise UsageError("--state, --exit-code and --slurm-epilog need --remove, and no --step")
    if not args.slurm_epilog:
        return given
    if given != Outcome():
        raise UsageError("--slurm-epilog cannot go with --state or --exit-code")
    from agent.schedulers.slurm.endings import of_epilog

    return of_epilog(os.environ)


def _from_flags(args: argparse.Namespace) -> declarations.Declaration:
    options.check_step_size(args)
    if args.step and any((args.account, args.partition, args.name, args.nodes, args.time_limit)):
        flags = "--account, --partition, --name, --nodes and --time-limit"
        raise UsageError(f"{flags} are a job's, and cannot go with --step")
    return declarations.Declaration(
        cpus=args.cpus or 0,
        node_tasks=args.tasks or 0,
        cpus_per_task=args.cpus_per_task or 0,
        mem_mb=args.mem,
        uid=args.uid,
        gpus=args.gpus,
        account=args.account,
        partition=args.partition,
        name=args.name,
        nodes=args.nodes,
        time_limit_seconds=args.time_limit,
    )


def _from_prolog(args: argparse.Namespace, root: Root) -> declarations.Declaration:
    from agent.collectors.topology.sysfs import read_sysfs
    from agent.schedulers.slurm import prolog

    if args.step or _from_flags(args) != declarations.Declaration():
        raise UsageError("--slurm-prolog cannot go with --step, or with a figure of the job")
    cores = threads = 0
    with suppress(SourceError):  # the job is then declared without its CPUs
        hardware = read_sysfs(root)
        # A kernel that describes no CPU knows of no threads, so each CPU is a core.
        is_described = any(cpu.socket is not None for cpu in hardware.cpus)
        cores, threads = (hardware.cores, hardware.threads) if is_described else (1, 1)
    return prolog.declaration(os.environ, root, cores=cores, threads=threads)
