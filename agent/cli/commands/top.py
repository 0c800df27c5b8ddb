"""Watch the node's CPUs and GPUs and who holds them, and each step's use beside its allocation.

It samples the node itself, and needs no daemon. Steps with OOM kills come first, then those of
idle jobs.
Scroll with the arrows, j and k, or Page Up and Down; q quits. Into a pipe, it prints one frame.

  STEP, USER    its id and its owner, after its job's letter
  PROGRAM       its job's main program, on the job's first row
  CPUS, MEMORY  bars of what it uses, within what it was given
  BUSY, HAS     how much of its CPUs it has used since the last sample, and how many it has
  USED, LIMIT   its memory with cached files, and what it was given
"""

import argparse
import asyncio
import os
import re
import signal
import sys
import termios
import tty
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.live import Live

from agent.cli import options
from agent.cli.render.display import console, show, window_width
from agent.cli.render.top import Frame, frame_of
from agent.config import Config
from agent.formats.units import parse_duration
from agent.monitor.monitor import Monitor

EXAMPLE = "node-agent top --interval 5s"

_KEY = re.compile(r"\x1b[\[O][0-9]*[A-Z~]|.", re.DOTALL)
_PAGE = 20
# The rows that each key scrolls. After ESC [, A and B are the arrows, and 5~ and 6~ the page keys.
_MOVES = {
    "j": 1,
    "B": 1,
    "k": -1,
    "A": -1,
    " ": _PAGE,
    "6~": _PAGE,
    "5~": -_PAGE,
    "g": -(10**6),
    "G": 10**6,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--interval",
        metavar="D",
        type=options.checked(parse_duration),
        default=2.0,
        help="between samples (default 2s)",
    )
    options.add_root(parser, "where sys/ and proc/ are (default /)")
    options.add_config(parser)


def run(args: argparse.Namespace) -> int:
    asyncio.run((_watch if sys.stdout.isatty() else _print_once)(options.origin(args).load()))
    return 0


async def _print_once(config: Config) -> None:
    monitor = Monitor(config)
    await monitor.probe()
    await monitor.tick()
    await asyncio.sleep(config.interval)  # use is the difference of two samples
    await monitor.tick()
    monitor.close()
    show(frame_of(monitor.snapshot(), window_width()).whole())


async def _watch(config: Config) -> None:
    monitor = Monitor(config, watch=True)
    loop, screen = asyncio.get_running_loop(), console()
    is_over = asyncio.Event()
    frame: Frame | None = None
    first_row = 0

    def paint(*, afresh: bool) -> None:
        nonlocal frame, first_row
        if afresh or frame is None:
            frame = frame_of(monitor.snapshot(), screen.width)
        first_row = max(0, min(first_row, len(frame.rows) - frame.room(screen.height)))
        live.update(frame.page(first_row, screen.height), refresh=True)

    def on_key(key: str) -> None:
        nonlocal first_row
        if key in ("q", "Q", ""):
            is_over.set()
        first_row += _MOVES.get(key[2:] or key, 0)
        paint(afresh=False)

    async def sample() -> None:
        await monitor.probe()
        while True:
            await monitor.tick()
            paint(afresh=True)
            await asyncio.sleep(config.interval)

    with Live(console=screen, screen=True, auto_refresh=False) as live, _keys(on_key):
        loop.add_signal_handler(signal.SIGWINCH, lambda: paint(afresh=True))
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, is_over.set)
        tasks = [asyncio.create_task(sample()), asyncio.create_task(is_over.wait())]
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        monitor.close()
    done.pop().result()


@contextmanager
def _keys(on_key: Callable[[str], None]) -> Iterator[None]:
    """Calls `on_key` with each key as it is pressed, and with "" if the terminal goes away."""
    if not sys.stdin.isatty():
        yield
        return
    keyboard, loop = sys.stdin.fileno(), asyncio.get_running_loop()

    def read() -> None:
        for key in _KEY.findall(os.read(keyboard, 1024).decode(errors="replace")) or [""]:
            on_key(key)

    modes = termios.tcgetattr(keyboard)
    tty.setcbreak(keyboard)
    loop.add_reader(keyboard, read)
    try:
        yield
    finally:
        loop.remove_reader(keyboard)
        termios.tcsetattr(keyboard, termios.TCSADRAIN, modes)
