"""Real agents behind real sshd, each in a network namespace of its own."""

import os
import re
import subprocess
from contextlib import ExitStack

from tests.support.running import COMMAND, ENV, program, serving, until
from tests.support.skips import needs, needs_root

pytestmark = [needs_root, needs("sshd", "ssh", "ip", "unshare", "nsenter")]
ALL_ANSWER = "n[1-6]: 2 sockets, 4 GPUs\nn7: 2 sockets, 3 GPUs\n"


class Network:
    """A bridge in a namespace of its own, where the administrator is, at 10.9.0.100."""

    def __init__(self, stack, directory):
        self.directory, self.servers, self._stack = directory, {}, stack
        self._hub = self._namespace("exec sleep 3600")
        self._ip(self._hub, "link add hub up type bridge", "address add 10.9.0.100/24 dev hub")
        subprocess.run(
            ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", directory / "key"], check=True
        )
        program(directory / "node-agent", f'exec {" ".join(COMMAND)} "$@"')
        (directory / "ssh_config").write_text(
            "".join(f"Host n{number}\n HostName 10.9.0.{number}\n" for number in range(1, 8))
            + f"Host *\n IdentityFile {directory}/key\n StrictHostKeyChecking no\n"
            " UserKnownHostsFile /dev/null\n LogLevel ERROR\n"
        )

    def add(self, number, socket):
        home, key = socket.parent, self.directory / "key"
        (home / "sshd_config").write_text(
            f"HostKey {key}\nAuthorizedKeysFile {key}.pub\nStrictModes no\nPidFile none\n"
            f"SetEnv NODE_AGENT_SOCKET={socket}\n"
        )
        sshd = f"$(command -v sshd) -D -f {home}/sshd_config -E {home}/sshd.log"
        server = self.servers[number] = self._namespace(
            f"mount -t tmpfs run /run && mkdir -m 755 /run/sshd && exec {sshd}"
        )
        self._ip(
            self._hub,
            f"link add v{number} up master hub type veth peer name eth0 netns {server.pid}",
        )
        self._ip(server, f"address add 10.9.0.{number}/24 dev eth0", "link set eth0 up")
        until(lambda: "listening" in self._log(number), "sshd")

    def callers(self):
        """Who has logged in to each node, by the last part of their address."""
        return {
            n: list(map(int, re.findall(r"Accepted .* from 10\.9\.0\.(\d+)", self._log(n))))
            for n in self.servers
        }

    def ask(self, *flags):
        ssh = [
            "--ssh-options",
            f"-F {self.directory}/ssh_config",
            "--program",
            self.directory / "node-agent",
        ]
        argv = [*COMMAND, "cluster", "topology", "-w", "n[1-7]", "--timeout", "60", *ssh, *flags]
        return subprocess.run(
            ["nsenter", "-n", "-t", str(self._hub.pid), *argv],
            env=ENV,
            capture_output=True,
            text=True,
        )

    def _namespace(self, script):
        process = self._stack.enter_context(
            serving(["unshare", "--net", "--mount", "sh", "-c", script])
        )
        until(
            lambda: os.readlink(f"/proc/{process.pid}/ns/net") != os.readlink("/proc/self/ns/net")
        )
        return process

    def _ip(self, inside, *commands):
        subprocess.run(
            ["nsenter", "-n", "-t", str(inside.pid), "ip", "-batch", "-"],
            input="\n".join(commands),
            text=True,
            check=True,
        )

    def _log(self, number):
        log = self.directory / f"n{number}/sshd.log"
        return log.read_text() if log.exists() else ""


def test_flat_at_depth_3_and_with_a_forwarder_killed(agents, short_path):
    with ExitStack() as stack:
        network = Network(stack, short_path)
        for number, daemon in enumerate(agents(7).values(), 1):
            network.add(number, daemon.socket)

        flat = network.ask()
        assert (flat.returncode, flat.stdout, flat.stderr) == (0, ALL_ANSWER, "")
        assert network.callers() == {number: [100] for number in range(1, 8)}

        deep = network.ask("--tree-width", "2")
        assert (deep.returncode, deep.stdout, deep.stderr) == (0, ALL_ANSWER, "")
        asked_by = {number: callers[1:] for number, callers in network.callers().items()}
        assert asked_by == {1: [100], 2: [1], 3: [2], 4: [1], 5: [100], 6: [5], 7: [5]}

        network.servers[1].kill()
        network.servers[1].wait()
        cut = network.ask("--tree-width", "2")
        assert (cut.returncode, cut.stdout) == (1, ALL_ANSWER.replace("n[1-6]", "n[2-6]"))
        assert re.fullmatch(r"node-agent: n1: ssh: connect to host .*\n", cut.stderr)
        assert [network.callers()[number][2:] for number in (2, 3, 4)] == [[100]] * 3
