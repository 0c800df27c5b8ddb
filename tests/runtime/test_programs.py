import asyncio
import os

import pytest

from agent.errors import SourceError
from agent.runtime.programs import output_of
from agent.runtime.threads import ThreadPool

FLOOD = "head -c 3000000 /dev/zero"  # far more than a pipe holds


def run(script):
    async def call():
        return await output_of(["sh", "-c", script], env=os.environ, timeout=30, pool=ThreadPool())

    return asyncio.run(call())


def test_a_program_may_fill_both_pipes_in_any_order():
    assert run(f"{FLOOD} >&2; {FLOOD}; {FLOOD} >&2; echo end") == bytes(3_000_000) + b"end\n"


def test_a_failure_gives_the_last_line_of_a_long_standard_error():
    with pytest.raises(SourceError, match=r"^sh ended with status 3: no such job$"):
        run(f"{FLOOD} >&2; printf '\\nno such job\\n' >&2; exit 3")


def test_endless_output_is_cut_off():
    with pytest.raises(SourceError, match="printed more than 64 MiB"):
        run("cat /dev/zero")
