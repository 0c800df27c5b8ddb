"""What a route is asked."""

from typing import NamedTuple

from agent.monitor.snapshot import Snapshot
from agent.records import Viewer
from agent.serving.parameters import Parameters


class Query(NamedTuple):
    snapshot: Snapshot
    viewer: Viewer
    parameters: Parameters
