"""What a person may see of the cluster's jobs."""

import os
import pwd
import time
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from agent.hub.settings import Settings
from agent.records import Viewer
from agent.runtime.groups import group_id


class Rights(NamedTuple):
    uid: str
    sees_all: bool = False
    accounts: tuple[str, ...] = ()  # in lower case
    is_administrator: bool = False  # it sees all by the word of a socket, whatever the settings


def uid_of(user: str) -> str | None:
    """Of a name on this machine. It can block."""
    with suppress(KeyError, OSError, ValueError):
        return str(pwd.getpwnam(user).pw_uid)
    return None


def user_name(uid: str) -> str:
    with suppress(KeyError, OSError):
        return pwd.getpwuid(int(uid)).pw_name
    return f"uid {uid}"


@lru_cache(maxsize=1)
def _uid_of_slurm(user: str, minute: float) -> str | None:
    """It is looked up anew each `minute`."""
    return user if user.isdecimal() else uid_of(user)


def rights_of(viewer: Viewer, settings: Settings) -> Rights:
    """It asks the directory service, which can block."""
    if viewer.sees_all or viewer.who == _uid_of_slurm(settings.slurm_user, time.time() // 60):
        return Rights(viewer.who, sees_all=True, is_administrator=viewer.sees_all)
    if not (settings.support_group or settings.account_viewers):
        return Rights(viewer.who)
    names, groups = {viewer.who}, []
    with suppress(KeyError, OSError):
        user = pwd.getpwuid(int(viewer.who))
        names.add(user.pw_name)
        groups = os.getgrouplist(user.pw_name, user.pw_gid)
    viewers = settings.account_viewers
    return Rights(
        viewer.who,
        sees_all=bool(settings.support_group and group_id(settings.support_group) in groups),
        accounts=tuple(account for account in viewers if names.intersection(viewers[account])),
    )
