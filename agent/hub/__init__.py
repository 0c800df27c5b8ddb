"""The hub: every node's runs in one database. Only its own commands import it."""
