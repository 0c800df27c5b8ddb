"""Write the files that make an agent use the hub: agent.d/50-hub.yaml, hub.crt and hub.secret.

Copy them to each node's /etc/node-agent, and restart its agent. A compute node's secret can only
add records. A login node's can ask in any user's name, so keep it from the compute nodes.
"""

import argparse
import json
import os

from agent import paths
from agent.cli import options
from agent.cli.commands.hub import flags
from agent.errors import AgentError, cause, printable
from agent.formats.units import parse_url
from agent.hub.settings import url_of
from agent.hub.state import State

EXAMPLE = "node-agent hub join --into image/etc/node-agent --at /etc/node-agent"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--into", metavar="CONFIG_DIR", required=True, help="the directory of an agent.yaml"
    )
    parser.add_argument(
        "--at", metavar="DIR", help="where the nodes will have the files (default CONFIG_DIR)"
    )
    parser.add_argument("--login", action="store_true", help="for a login node")
    parser.add_argument(
        "--url",
        type=options.checked(parse_url),
        action="append",
        help="by which the nodes reach the hub; once for each hub (default: this machine's name)",
    )
    flags.add_settings(parser)


def run(args: argparse.Namespace) -> int:
    state: State = args.state
    at = os.path.abspath(args.at or args.into)
    with state.as_owner():
        last, secret = state.remembered(), state.secrets("login" if args.login else "node")[0]
        certificate = None if last.certificate else state.read(state.certificate)
    settings = {
        "url": args.url or list(flags.settings(args).url) or [url_of(last.listen)],
        "certificate": certificate and f"{at}/hub.crt",
        "secret_file": f"{at}/hub.secret",
        "login": args.login,
    }
    lines = (
        f"  {key}: {json.dumps(value, ensure_ascii=False)}\n" for key, value in settings.items()
    )
    files = {
        "hub.secret": (f"{paths.HUB_SECRET_VARIABLE}={secret}\n", 0o600),
        "hub.crt": (certificate, 0o644),
        "agent.d/50-hub.yaml": (
            f"# Written by `node-agent hub join`.\nhub:\n{''.join(lines)}",
            0o644,
        ),
    }
    _make_directory(os.path.join(args.into, "agent.d"))
    for name, (text, mode) in files.items():
        if text:
            state.write(path := os.path.join(args.into, name), text, mode)
            print(printable(path))
    return 0


def _make_directory(path: str) -> None:
    umask = os.umask(0o022)  # the agent's user must be able to read it
    try:
        os.makedirs(path, exist_ok=True)
    except OSError as error:
        raise AgentError(f"cannot make {path}: {cause(error)}") from None
    finally:
        os.umask(umask)
