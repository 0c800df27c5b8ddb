"""Say what the agent sees of this node, and for each gap, what it costs and the line to change.

Exits with 1 if there is a gap. With --root, the daemon is asked only if --socket is given too.
"""

import argparse
import asyncio
import os
import re
import resource
import shlex
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import msgspec
from msgspec.structs import replace

from agent import client, paths
from agent.cli import options
from agent.cli.query import print_json
from agent.collectors.topology.memory import examine_memory
from agent.config import Config, Origin
from agent.daemon import descriptors
from agent.errors import AgentError, SourceError, UsageError, printable
from agent.formats.words import counted, duration
from agent.history.location import file_of
from agent.monitor.diagnosis import HIDDEN_COSTS, cost_and_fix, examine
from agent.monitor.monitor import Monitor
from agent.records import Finding, UploadStatus
from agent.runs.gaps import describe_gap, describe_upload
from agent.runtime.threads import ThreadPool

EXAMPLE = "node-agent doctor"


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
    if all(finding.check != "history" for finding in findings):
        findings.append(_history(file_of(config), is_sure=not is_this_node))
    findings = [_with_command(each, options.origin(args)) for each in findings]
    if args.json:
        print_json(msgspec.to_builtins(findings))
    else:
        from agent.cli.render.views import show_findings

        show_findings(msgspec.to_builtins(findings))
    return 1 if any(finding.verdict == "gap" for finding in findings) else 0


def _with_command(finding: Finding, origin: Origin) -> Finding:
    """Add the command that writes the setting to a drop-in; the config may have its key already."""
    if not finding.setting:
        return finding
    directory = os.path.abspath(origin.drop_in_directory)
    name = "-".join(re.findall(r"(\w+):", finding.setting)[:2]).removesuffix("-enabled")
    file = shlex.quote(f"{directory}/zz-{name}.yaml")
    write = f"echo {shlex.quote(finding.setting)} |\n  install -D -m 644 /dev/stdin {file}"
    return replace(finding, command=f"{write} &&\n  systemctl try-restart node-agent")


def _config(args: argparse.Namespace) -> tuple[Config, Finding]:
    origin = options.origin(args)
    try:
        merged = origin.merged()
    except UsageError as error:
        costs = "the daemon will not start or reload; these findings are for the defaults"
        finding = Finding("config", "gap", str(error), costs, "mend that line")
        return origin.with_flags(Config()), finding
    found = ", ".join(each.file for each in merged.applied) or f"no {paths.CONFIG}, so the defaults"
    return merged.config, Finding("config", "ok", found)


async def _of_root(config: Config) -> tuple[list[Finding], bool]:
    monitor = Monitor(config)
    await monitor.once()
    await monitor.measure_if_empty()
    findings = list(examine(monitor.snapshot_with_setup()))
    of_memory = partial(examine_memory, monitor.root, config.expect)
    with suppress(SourceError):  # it reads the same files as the findings above, which tell why
        findings += await ThreadPool().within(config.topology.timeout, config.root, of_memory)
    return findings, monitor.root.is_real


def _of_daemon(path: str) -> Iterator[Finding]:
    gap = partial(Finding, "daemon", "gap")
    try:
        status = client.ask(path, "/v1/status")
    except AgentError as error:
        costs = "every line, and each step's start and end"
        yield gap(str(error).partition(";")[0], costs, "systemctl enable --now node-agent")
        yield _descriptors(resource.getrlimit(resource.RLIMIT_NOFILE)[1], "this shell")
        return
    daemon, age = client.of_an_agent(status)["daemon"], duration(status["sample_age_seconds"])
    found = f"{status['version']}, pid {daemon['pid']}, last sampled {age} ago"
    yield Finding("daemon", "ok", found)
    # The daemon has another user and a sandbox, so it can fail where this command does not.
    for source, failure in status["failed_sources"].items():
        yield gap(f"{source}: {failure}", *cost_and_fix(source))
    yield from _process_detail(path)
    yield _history(daemon["history_file"], is_sure=True)
    yield from _upload(daemon.get("upload"))
    if refusal := daemon["config_error"]:
        costs = "it runs on its earlier settings"
        yield gap(f"reload refused: {refusal}", costs, "mend that, and reload")
    if daemon["lines_dropped"]:
        found = f"{counted(daemon['lines_dropped'], 'line')} shed"
        fix = "write fewer samples, or raise output.buffer"
        yield gap(found, "gaps in the log", fix, "output: {step_samples_every: 10}")
    steps, jobs = status["node"]["steps"] or 0, status["node"]["jobs"] or 0
    yield _descriptors(daemon["descriptor_limit"], "the daemon", descriptors.wanted(steps, jobs))


def _upload(fields: client.Fields | None) -> Iterator[Finding]:
    """That the hub cannot be reached is among the failing sources."""
    upload = msgspec.convert(fields or {}, UploadStatus)
    if upload.sent_time:
        yield Finding("hub", "ok", describe_upload(upload))
    for gap in upload.gaps[:3]:
        yield Finding("hub", "note", describe_gap(gap), "those jobs, on the hub")


def _process_detail(path: str) -> Iterator[Finding]:
    """The daemon's user may see fewer processes than this command's, and has a budget."""
    with suppress(AgentError):
        details = Counter(
            job.get("process_detail") for job in client.ask(path, "/v1/jobs?local=yes")["jobs"]
        )
        if details["hidden"]:
            found = f"it cannot see the processes of {counted(details['hidden'], 'job')}"
            fix = "hidepid=invisible,gid=G on the mount, and SupplementaryGroups=G in the unit"
            yield Finding("daemon", "gap", found, HIDDEN_COSTS, fix)
        if details["sampled"]:
            found = f"it has read {counted(details['sampled'], 'job')} less often, or only in part"
            fix = "unless they have thousands of threads, raise processes.max_cpu_percent"
            yield Finding("daemon", "note", found, "detail of their programs and threads", fix)


def _history(file: str | None, *, is_sure: bool) -> Finding:
    """The finding on the history; only the daemon, which may have more rights, is sure."""
    if file:
        return Finding("history", "ok", f"in {printable(file)}")
    found = "there is no file" + ("" if is_sure else ", unless the daemon can write the default")
    costs = "at a restart, the ended jobs, and the peaks and timelines of those that are running"
    setting = f"history: {{file: {paths.HISTORY}, on_disk: true}}"
    return Finding("history", "note", found, costs, "set history.file", setting)


def _descriptors(limit: int, whose: str, wanted: int = 0) -> Finding:
    found = f"{whose} may open {limit:,} files"
    fix = f"LimitNOFILE={descriptors.MAX_DESCRIPTORS} in the unit"
    if (budget := descriptors.budget(limit)) < 0:
        costs = "many clients at once can leave none for sampling"
        return Finding("descriptors", "gap", found, costs, fix)
    if budget < wanted:
        costs = "more CPU a tick"
        found += f", and its steps have {wanted:,}"
        can_be_raised = limit < descriptors.MAX_DESCRIPTORS
        return Finding("descriptors", "note", found, costs, fix if can_be_raised else None)
    return Finding("descriptors", "ok", found)
