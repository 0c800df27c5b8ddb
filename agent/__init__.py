"""node-agent: what each job step holds of a compute node, what it uses, and the hardware.

Only `agent.scaling` is offered as a library; every other module may change in any release.
"""

__version__ = "0.3.0"
