"""argparse's parser, with help that is wrapped only between words."""

import argparse
import re
import shutil
import textwrap
from functools import partial

_UNWRAPPED = partial(argparse.RawDescriptionHelpFormatter, width=100_000, max_help_position=25)
_MAX_WIDTH = 100
_HANGING = re.compile(r"usage: | {2,}\S.{0,20}? {2,}| +")  # what a line's continuation lies under


class Parser(argparse.ArgumentParser):
    """A description's paragraphs are filled. An indented line of it, such as a column's, is not."""

    def __init__(self, prog: str, description: str | None, example: str) -> None:
        filled = re.sub(r"(?<=\S)\n(?=\S)", " ", description or "")
        super().__init__(prog, description=filled, formatter_class=_UNWRAPPED)
        self.color = False  # from Python 3.14; its control sequences would count in a line's width
        self._example = example

    def format_usage(self) -> str:
        return _wrapped(super().format_usage())

    def format_help(self) -> str:
        return f"{_wrapped(super().format_help())}\nexample:\n  {self._example}\n"


def _wrapped(text: str) -> str:
    columns = shutil.get_terminal_size().columns
    width, lines = max(40, min(columns - 1, _MAX_WIDTH)), []
    for line in text.splitlines():
        indent = " " * len(hanging[0]) if (hanging := _HANGING.match(line)) else ""
        if line.startswith("usage: "):  # a flag stays with its value
            line = re.sub(r"(?<=[a-z]) (?=[A-Z{][^ ]*(?:\]| \|| \[[A-Z]| -))", "\0", line)
        lines += textwrap.wrap(
            line, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
        ) or [""]
    return "\n".join(lines).replace("\0", " ") + "\n"
