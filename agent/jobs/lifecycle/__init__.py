"""When each job and step starts and ends, also across a restart of the agent."""
