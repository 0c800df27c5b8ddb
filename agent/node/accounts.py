"""Users' names. A lookup may hang."""

import pwd

from agent.errors import SourceError, printable
from agent.node.root import Root


def user_name(root: Root, uid: int) -> str | None:
    """The name of a user of the node. Any root but ``/`` has only its own `etc/passwd`."""
    try:
        if root.is_real:
            return printable(pwd.getpwuid(uid).pw_name)
        return root.read("etc/passwd", _parse_passwd)[str(uid)]
    except (KeyError, OSError, SourceError):
        return None


def _parse_passwd(text: str) -> dict[str, str]:
    rows = (line.strip().split(":") for line in reversed(text.split("\n")))
    return {row[2]: printable(row[0][:255]) for row in rows if len(row) > 2}
