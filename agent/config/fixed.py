"""The settings that only a restart changes."""

from operator import attrgetter

from msgspec.structs import replace

from agent.config.settings import Config

FIXED = ("root", "steps.cgroup_mount", "socket.path", "history.file", "history.on_disk")


def keep_fixed_settings(wanted: Config, running: Config) -> tuple[Config, tuple[str, ...]]:
    """`wanted` with the fixed settings as they are in `running`, and the keys that differed."""
    differing = tuple(key for key in FIXED if attrgetter(key)(wanted) != attrgetter(key)(running))
    for key in differing:
        value = attrgetter(key)(running)
        section, _, name = key.partition(".")
        if name:
            value = replace(getattr(wanted, section), **{name: value})
        wanted = replace(wanted, **{section: value})
    return wanted, differing
