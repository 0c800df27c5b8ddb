"""What a person may see of the cluster's jobs."""

import os
import pwd
from contextlib import suppress
from typing import NamedTuple

from agent.hub.settings import Settings
from agent.records import Viewer
from agent.runtime.groups import group_id


class Rights(NamedTuple):
    uid: str
    sees_all: bool = False
    accounts: tuple[str, ...] = ()  # in lower case


def rights_of(viewer: Viewer, settings: Settings) -> Rights:
    """It asks the directory service, which can block."""
    if viewer.sees_all or not (settings.support_group or settings.account_viewers):
        return Rights(viewer.who, viewer.sees_all)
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
