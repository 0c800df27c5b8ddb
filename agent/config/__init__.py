"""The agent's settings, and how they are read from a file and the command line."""

from agent.config.origin import Origin
from agent.config.settings import Config

__all__ = ["Config", "Origin"]
