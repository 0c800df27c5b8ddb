"""Reads the lines of a log file, and notes whatever shows that a part of it cannot be used."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from io import BytesIO

from agent.errors import cause, message_of
from agent.formats.units import MIB
from agent.formats.words import counted
from agent.runtime.files import input_name, unzipped

MAX_LINE_BYTES = MIB
BAD_LINES_NAMED = 5
LINE_START = b'{"timestamp"'

_EVENT = re.compile(rb'"event\\?"\s*:\s*\\?"(?:job_|step_|node_|agent_|gpu_|topology)')
_OF_A_JOB = re.compile(rb'"event\\?"\s*:\s*\\?"job_(?:started|sample|ended)')
_INDENTED = re.compile(rb'[ \t]+"event": "job_')
# Without --all, `journalctl -o json` gives null for a message of over 4 KiB.
_BLANKED = re.compile(rb'"MESSAGE"\s*:\s*null')


@dataclass
class Tally:
    """What was met that could not be used."""

    bad_lines: int = 0
    first_bad_lines: list[str] = field(default_factory=list)  # each with its place and cause
    has_bad_end: bool = False  # one of those lines is, or may be, the end of a job
    file_errors: list[str] = field(default_factory=list)
    files_without_jobs: list[str] = field(default_factory=list)

    @property
    def may_lack_jobs(self) -> bool:
        return bool(self.file_errors or self.has_bad_end)

    def add_bad_line(self, file: str, number: int, reason: object) -> None:
        self.bad_lines += 1
        if len(self.first_bad_lines) < BAD_LINES_NAMED:
            self.first_bad_lines.append(message_of(f"{file}: line {number}: {reason}"))


class _Survey:
    """What one file holds, as far as a search of its text shows."""

    def __init__(self) -> None:
        self.has_jobs = False
        self._has_text = self._has_lines = self._is_indented = False
        self._is_journal_export = False  # which gives some fields in binary
        self._binary_line: int | None = None
        self._lines = self._blanked = 0

    def add(self, chunk: bytes, lines: list[bytes]) -> None:
        self._is_journal_export |= not self._has_text and chunk.startswith(b"__CURSOR=")
        self._has_text = self._has_text or not chunk.isspace()
        if not self.has_jobs:
            self.has_jobs = any(map(_OF_A_JOB.search, lines))
            self._has_lines = self._has_lines or any(map(_EVENT.search, lines))
        if self._binary_line is None and (at := chunk.find(b"\0")) >= 0:
            self._binary_line = self._lines + chunk.count(b"\n", 0, at) + 1
        if foreign := [line for line in lines if not line.startswith(LINE_START)]:
            self._is_indented = self._is_indented or any(map(_INDENTED.match, foreign))
            self._blanked += sum(map(_may_be_ours, filter(_BLANKED.search, foreign)))
        self._lines += len(lines)

    def problems(self, *, is_pipe: bool) -> Iterator[str]:
        if self._blanked:
            yield f"journalctl left out {counted(self._blanked, 'long line')}; give it --all"
        elif not self._has_lines and (self._has_text or is_pipe):
            yield "it has no line of node-agent; it must be UTF-8, and may be compressed once"
        elif self._is_indented:
            yield "it has records on several lines each; pass it through `jq -c .`"
        elif self._binary_line and not self._is_journal_export:
            yield f"line {self._binary_line}: it is not text; a part is compressed or damaged"


def batches(
    path: str, tally: Tally, advance: Callable[[int], None] | None
) -> Iterator[list[bytes]]:
    """A file's lines, as far as it can be read. One that is too long is cut at the limit."""
    unfinished, done, survey = b"", 0, _Survey()
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as raw:
            is_pipe = not raw.seekable()
            for chunk in unzipped(raw):
                lines = BytesIO(chunk).readlines()  # several times as fast as `split`
                lines[0] = (unfinished + lines[0])[:MAX_LINE_BYTES]
                unfinished = b"" if chunk.endswith(b"\n") else lines.pop()
                survey.add(chunk, lines)
                yield lines
                if advance and not is_pipe:
                    advance(raw.tell() - done)
                    done = raw.tell()
        survey.add(b" ", [unfinished])
        problems = list(survey.problems(is_pipe=is_pipe))
    except (OSError, ValueError) as error:
        problems = [cause(error) if isinstance(error, OSError) else str(error)]
    tally.file_errors += (message_of(f"{input_name(path)}: {problem}") for problem in problems)
    if not (problems or survey.has_jobs):
        tally.files_without_jobs.append(input_name(path))
    yield [unfinished]


def _may_be_ours(entry: bytes) -> bool:
    return b"node-agent" in entry or b'"SYSLOG_IDENTIFIER"' not in entry
