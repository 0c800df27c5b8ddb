"""Print the JSON Schema that every line of output satisfies."""

import argparse
import json

from agent.cli import options
from agent.formats.schema import line_schema

EXAMPLE = "node-agent schema > node-agent.schema.json"

add_arguments = options.add_config


def run(args: argparse.Namespace) -> int:
    print(json.dumps(line_schema(), indent=2))
    return 0
