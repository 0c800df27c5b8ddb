"""An agent for each of several slurmds, which all run on the lab's one machine."""

from pathlib import Path

from guest import IS_V2, sh

UNIT = Path("/usr/lib/systemd/system/node-agent.service")


def hiding(*nodes):
    """The lines of a unit that keep an agent from seeing the jobs of these nodes."""
    pattern = (
        "/sys/fs/cgroup/system.slice/{}_slurmstepd.scope" if IS_V2 else "/sys/fs/cgroup/*/slurm_{}"
    )
    paths = sh(f"realpath {' '.join(map(pattern.format, nodes))}").split()
    return "".join(f"TemporaryFileSystem={path}:ro\n" for path in set(paths))


def start_agent(node, nodes, settings):
    """The stock unit, with a config, a socket and a history of its own."""
    etc, name = f"/etc/node-agent-{node}", f"node-agent-{node}"
    Path(etc).mkdir(exist_ok=True)
    Path(f"{etc}/agent.yaml").write_text(
        f"host: {node}\ninterval: 5s\n{settings}\n"
        f"socket: {{path: /run/{name}/agent.sock}}\nhistory: {{file: /var/lib/{name}/history.db}}\n"
    )
    own = (
        "ExecStartPre=\nExecStopPost=\nExecStart=\n"
        f"ExecStart=/usr/bin/node-agent run --config {etc}/agent.yaml\n"
        f"EnvironmentFile=\nEnvironmentFile=-{etc}/hub.secret\nUser={name}\n"
        f"RuntimeDirectory=\nRuntimeDirectory={name}\nStateDirectory=\nStateDirectory={name}\nLogsDirectory=\n"
    )
    others = hiding(*set(nodes) - {node})
    Path(f"/run/systemd/system/{name}.service").write_text(
        f"{UNIT.read_text()}\n[Service]\n{own}{others}"
    )
    sh(f"systemctl daemon-reload && systemctl start {name}")
