"""Query many nodes over your own ssh, show Slurm's route to them, or find where a job fits.

`node-agent cluster ACTION --help` describes each action.
"""

ACTIONS = {
    "status": ("ask", "each node's agent, with like answers folded"),
    "steps": ("ask", "the steps on the nodes, or one job across them"),
    "topology": ("ask", "each node's sockets and GPUs, with like answers folded"),
    "health": ("ask", "each node's problems, with like answers folded"),
    "route": ("route", "the forwarding tree that Slurm would use"),
    "fit": ("fit", "the nodes that a request would get"),
    "relay": ("relay", "what a forwarder is asked to run; not for people"),
}

EXAMPLE = "node-agent cluster topology -w 'gpu[001-128]'"
