"""Say what the agent sees of this node, and for each gap, what it costs and the line to change.

Exits with 1 if there is a gap. With --root, the daemon is asked only if --socket is given too.
"""

import argparse
import asyncio
import resource
from collections.abc import Iterator

import msgspec

from agent import client, paths
from agent.cli import options
from agent.cli.query import print_json
from agent.config import Config
from agent.daemon.sampler import Sampler
from agent.diagnosis import Finding, examine
from agent.errors import AgentError, UsageError
from agent.words import counted, duration

EXAMPLE = "node-agent doctor"

_FEWEST_DESCRIPTORS = 256


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON record a finding")
    options.add_root(parser, "examine this root, such as an unpacked snapshot")
    options.add_socket(parser)
    options.add_config(parser)


def run(args: argparse.Namespace) -> int:
    config, of_config = _config(args)
    findings, is_this_node = asyncio.run(_of_root(config))
    findings.append(of_config)
    if is_this_node or args.socket:
        findings += _of_daemon(config.socket.path)
    if args.json:
        print_json(msgspec.to_builtins(findings))
    else:
        from agent.cli.views import show_findings

        show_findings(msgspec.to_builtins(findings))
    return 1 if any(finding.verdict == "gap" for finding in findings) else 0


def _config(args: argparse.Namespace) -> tuple[Config, Finding]:
    origin = options.origin(args)
    try:
        config = origin.load()
    except UsageError as error:
        costs = "the daemon will not start or reload; these findings are for the defaults"
        return origin.over(Config()), Finding("config", "gap", str(error), costs, "mend that line")
    return config, Finding(
        "config", "ok", origin.current_file() or f"no {paths.CONFIG}, so the defaults"
    )


async def _of_root(config: Config) -> tuple[list[Finding], bool]:
    sampler = Sampler(config)
    await sampler.once()
    return list(examine(sampler)), sampler.root.is_real


def _of_daemon(path: str) -> Iterator[Finding]:
    try:
        status = client.ask(path, "/v1/status")
    except AgentError as error:
        costs = "every line, and each step's start and end"
        yield Finding(
            "daemon",
            "gap",
            str(error).partition(";")[0],
            costs,
            "systemctl enable --now node-agent",
        )
        yield _descriptors(resource.getrlimit(resource.RLIMIT_NOFILE)[1], "this shell")
        return
    daemon, age = status["daemon"], duration(status["sample_age_seconds"])
    yield Finding(
        "daemon", "ok", f"{status['version']}, pid {daemon['pid']}, last sampled {age} ago"
    )
    # It has another user and a sandbox, so it can fail where this command does not.
    for source, failure in status["failed_sources"].items():
        yield Finding("daemon", "gap", f"{source}: {failure}", "the figures of this source")
    if daemon["config_error"]:
        costs = "it runs on its earlier settings"
        yield Finding(
            "daemon",
            "gap",
            f"reload refused: {daemon['config_error']}",
            costs,
            "mend that, and reload",
        )
    if daemon["lines_dropped"]:
        fix = "output: {step_samples_every: 10}, or a larger output.buffer, in agent.yaml"
        yield Finding(
            "daemon",
            "gap",
            f"{counted(daemon['lines_dropped'], 'line')} shed",
            "gaps in the log",
            fix,
        )
    yield _descriptors(daemon["descriptor_limit"], "the daemon")


def _descriptors(limit: int, whose: str) -> Finding:
    found = f"{whose} may open {limit:,} files"
    if limit >= _FEWEST_DESCRIPTORS:
        return Finding("descriptors", "ok", found)
    costs = "many clients at once can leave none for sampling"
    return Finding("descriptors", "gap", found, costs, "LimitNOFILE=65536 in the unit")
