"""What a client of the socket may see."""

import asyncio
import os
import socket

from agent.records import Viewer
from agent.runtime.groups import group_id
from agent.runtime.lookup import Lookup
from agent.runtime.sources import Sources
from agent.serving import peer


class Access:
    """Root, the agent's own user and the members of `group` see every step."""

    def __init__(self, group: str | None, sources: Sources) -> None:
        self._group = group
        self._sources = sources
        self._gids = Lookup(group_id)

    def viewer(self, connection: socket.socket) -> Viewer:
        uid, gid = peer.uid_and_gid(connection)
        if uid in (0, os.geteuid()):
            return Viewer(str(uid), sees_all=True, is_rate_limited=False)
        trusted = self._gids.get(self._group) if self._group else None
        is_member = trusted is not None and trusted in (gid, *peer.supplementary_groups(connection))
        return Viewer(str(uid), sees_all=is_member, is_rate_limited=not is_member)

    async def trust(self, group: str | None) -> None:
        """Change the group. Its lookup gets a moment first, so that its members miss no line."""
        while group and self._gids.expects(group):
            await asyncio.sleep(0.01)
        self._group = group

    def check_group(self) -> None:
        """Look the group up ahead of its members, and say if there is no such group."""
        group = self._group
        is_unknown = group and not self._gids.expects(group) and self._gids.get(group) is None
        self._sources.report(
            "group", f"socket.group: no group {group} was found" if is_unknown else None
        )
