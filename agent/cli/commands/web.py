"""Print a link that signs you in to the hub's pages, and opens JOB if one is given.

The link works once, and for two minutes. Whoever opens it sees what you may see, so send a
colleague the address of a page, and never this link.
"""

import argparse
from urllib.parse import urlencode

from agent import client
from agent.cli import options
from agent.errors import NoRouteError, printable

EXAMPLE = "node-agent web 812"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", metavar="JOB", nargs="?", type=options.parse_job, help="its id")
    options.add_socket(parser)
    options.add_config(parser)


def run(args: argparse.Namespace) -> int:
    query = urlencode({"job": args.job or ""})
    try:
        link = client.ask(options.hub_socket(args), f"/v1/link?{query}")
    except NoRouteError as error:
        raise NoRouteError(f"{error}; `node-agent report JOB --html` needs no hub") from None
    print(printable(link["url"]))
    return 0
