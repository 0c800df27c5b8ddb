"""Query many nodes over your own ssh, show Slurm's route to them, or find where a job fits.

`node-agent cluster ACTION --help` describes each action.
"""

ACTIONS = {
    "status": ("ask", "each node's agent; identical answers are grouped"),
    "steps": ("ask", "the steps on the nodes, or one job across them"),
    "report": ("report", "how one job did on all its nodes"),
    "topology": ("ask", "each node's sockets and GPUs; identical answers are grouped"),
    "health": ("ask", "each node's problems; identical answers are grouped"),
    "route": ("route", "the forwarding tree that Slurm would use"),
    "fit": ("fit", "the nodes that a request would get"),
    "relay": ("relay", "what a forwarder is asked to run; not for people"),
}

EXAMPLE = "node-agent cluster topology -w 'gpu[001-128]'"
