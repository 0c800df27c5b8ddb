"""Accounting records and files, as LSF writes them, and what is expected of the samples."""

import os

from agent.lsf.framing import Framer
from tests.support import shared
from tests.support.running import parse_lines

GENERATED = shared.PROJECT / "tests/data/generated.acct"
SITE = ("--site", "TEST-SITE", "--machine", "lsf.example.org")
MODES = {"default": (), "mpi": ("--mpi",), "scaled": ("--scale-host-factor",)}


def record(
    job=1, *, user="alice", hosts=("n1",), start=1700000100, end=1700003700, command="./run", **more
):
    fields = {
        "queue": "normal",
        "status": 64,
        "exit": 0,
        "index": 0,
        "memory": 2048,
        "swap": 4096,
    } | more

    def string(text):
        return '"{}"'.format(text.replace('"', '""'))

    return (
        f'"JOB_FINISH" "10.1" {end} {job} 1001 0 1 1700000040 0 0 {start} {string(user)} '
        f'{string(fields["queue"])} "" "" "" "login1" "/home" "" "" "" "f" 0 {len(hosts)}'
        f'{"".join(" " + string(host) for host in hosts)} {fields["status"]} 2.5 "name" '
        f'{string(command)} 30.25 1.5{" 0" * 17} "" "physics" {fields["exit"]} 1 "" "" '
        f'{fields["index"]} {fields["memory"]} {fields["swap"]} "" "" ""\n'
    )


class Log:
    def __init__(self, directory):
        self.path, self.checkpoint = directory / "lsb.acct", directory / "checkpoint.json"
        self.path.touch()

    def config(self, more=""):
        return f"lsf: {{file: {self.path}, checkpoint: {self.checkpoint}, interval: 0.02, {more}}}"

    def add(self, *jobs):
        with self.path.open("a") as file:
            file.writelines(job if isinstance(job, str) else record(job) for job in jobs)

    def rotate(self):
        """As LSF does: every archive moves up by one."""
        for number in range(len(list(self.path.parent.glob("lsb.acct.*"))), 0, -1):
            os.rename(f"{self.path}.{number}", f"{self.path}.{number + 1}")
        os.rename(self.path, f"{self.path}.1")
        self.path.touch()


def jobs_up_to(daemon, last):
    daemon.wait_for("job_finished", job=str(last))
    daemon.ticks()
    return [int(line["job"]) for line in daemon.lines("job_finished")]


def expectations(file, mode):
    rows = parse_lines((shared.SHARED / "lsf/expected.jsonl").read_text())
    return [
        (row, row.get("correct", {}).get(mode) or row["apel"][mode])
        for row in rows
        if row["file"] == file.name
    ]


def pieces_of(*chunks):
    framer = Framer()
    return [piece for chunk in chunks for piece in framer.feed(chunk)] + framer.finish()
