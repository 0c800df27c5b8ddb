"""usage: python -m tests.fuzz [SECONDS [PARSER...]]   Fuzzing guided by coverage, with atheris.

A parser may refuse its input, in words of its own. Anything else is a finding, as is taking ten
seconds or 1 GiB. The input of a finding is left in the current directory, as `finding-*`.
"""

import multiprocessing
import os
import sys
import tempfile
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path

import atheris

with redirect_stderr(StringIO()), atheris.instrument_imports(include=["agent"]):
    from agent.errors import AgentError
    from tests.fuzz import nodes, texts

LIMITS = ["-timeout=10", "-rss_limit_mb=1024", "-max_len=16384"]
# Coverage does not show these, since they matter inside a regular expression or a library.
WORDS = ["-1", "1e999", "nan", "null", "9" * 21, "9" * 64, "[" * 64, "é²٣", "\r\n", "\ufeff"]


def fuzz(name, directory, seconds):
    """libFuzzer ends the process, so each parser needs one of its own."""
    os.dup2(os.open(directory / "output", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
    os.dup2(2, 1)
    make = nodes.MAKERS.get(name)
    parse, seeds = make(directory / "root") if make else texts.targets(directory)[name]
    refusals = AgentError if make else (ValueError, AgentError)  # a reader also names the file
    (corpus := directory / "corpus").mkdir()
    for number, seed in enumerate(seeds):
        (corpus / str(number)).write_text(seed)
    words = ("".join(f"\\x{byte:02x}" for byte in word.encode()) for word in WORDS)
    (directory / "words").write_text("".join(f'"{word}"\n' for word in words))
    flags = [f"-max_total_time={seconds}", f"-dict={directory}/words", "-artifact_prefix=finding-"]
    atheris.Setup(
        ["fuzz", *LIMITS, *flags, "-seed=1", str(corpus)],
        lambda data: texts.outcome(parse, data.decode(errors="replace"), refusals),
    )
    atheris.Fuzz()


def is_sound(name, seconds):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        arguments = name, Path(directory), seconds
        child = multiprocessing.get_context("fork").Process(target=fuzz, args=arguments)
        child.start()
        child.join()
        lines = Path(directory, "output").read_text(errors="replace").splitlines()
    shown = lines[-1:] if child.exitcode == 0 else [line[:300] for line in lines[-40:]]
    print(f"{name}:", "\n".join(shown), flush=True)
    return child.exitcode == 0


names = sys.argv[2:] or [*texts.targets(Path()), *nodes.MAKERS]
results = [is_sound(name, int(sys.argv[1]) if sys.argv[1:] else 180) for name in names]
sys.exit(not all(results))
