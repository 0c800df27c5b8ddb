"""Where an installed agent keeps things. Light enough for every command to import."""

import os

CONFIG = "/etc/node-agent/agent.yaml"
HISTORY = "/var/lib/node-agent/history.db"
HUB_CONFIG = "/etc/node-agent/hub.yaml"
HUB_SECRET = "/etc/node-agent/hub.secret"
HUB_SECRET_VARIABLE = "NODE_AGENT_HUB_SECRET"
HUB_STATE = "/var/lib/node-agent-hub"
SOCKET = "/run/node-agent/agent.sock"
SOCKET_VARIABLE = "NODE_AGENT_SOCKET"
MAX_SOCKET_BYTES = 107
# Under the root, among the declarations, so that the daemon's watch notices them.
GPU_PAUSE = "run/node-agent-steps/gpus-paused"
GPU_FORGET = "run/node-agent-steps/gpus-forgotten"
GPU_XIDS = "run/node-agent-steps/gpus-xids"
SNAPSHOT_MARK = "node-agent-snapshot.json"  # at the top of a root that `snapshot` made

# With this set, `report` asks no one but the daemon. `cluster report` sets it on each node.
LOCAL_VARIABLE = "NODE_AGENT_LOCAL"


def shipped(name: str) -> str:
    """The path of a file of `docs/` or `config/`, which every install puts above the code."""
    directory = os.path.abspath(__file__)
    while directory != (directory := os.path.dirname(directory)):
        if os.path.exists(path := os.path.join(directory, name)):
            return path
    return name
