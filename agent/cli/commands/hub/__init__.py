"""Keep every node's jobs in one place, so that a login node can report on any of them.

`node-agent hub ACTION --help` describes each action.
"""

ACTIONS = {
    "run": ("run", "serve; the first start makes the database, the certificate and the secrets"),
    "join": ("join", "write the files that make an agent use the hub"),
    "status": ("status", "list the nodes that are silent or unhealthy"),
    "import": ("import_logs", "add the jobs in log files"),
    "rotate": ("rotate", "replace a secret"),
    "forget": ("forget", "stop expecting nodes that are gone"),
    "backup": ("backup", "copy the database into a file"),
    "move": ("move", "copy the database into another, and use that from the next start"),
}

EXAMPLE = "node-agent hub run --state ~/hub"
