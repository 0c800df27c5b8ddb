"""The node's power, from one meter, and each job's part of the energy."""
