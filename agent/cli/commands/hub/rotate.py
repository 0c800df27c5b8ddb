"""Make a new secret for the compute nodes, or with --login, for the login nodes.

The old one is accepted until --finish. Meanwhile, join again and restart the agents: `hub status`
lists the nodes that still use it. A node whose secret is refused keeps its records.
"""

import argparse

from agent.cli.commands.hub import flags
from agent.hub.state import Role, State, new_secret

EXAMPLE = "node-agent hub rotate --login"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--login", action="store_true", help="the login nodes' secret")
    parser.add_argument("--finish", action="store_true", help="accept only the newest from now on")
    flags.add_state(parser)


def run(args: argparse.Namespace) -> int:
    state: State = args.state
    role: Role = "login" if args.login else "node"
    with state.as_owner():
        accepted = state.secrets(role)
        state.set_secrets(role, accepted[:1] if args.finish else [new_secret(), *accepted])
    flag = " --login" * args.login
    if args.finish:
        print(f"Only the newest {role} secret is accepted.")
    else:
        print(
            f"Give out the files of `hub join{flag}` again, then run `hub rotate{flag} --finish`."
        )
    return 0
