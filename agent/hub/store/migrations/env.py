"""Alembic runs this for `Database.migrate`, within the transaction that it has begun."""

from alembic import context

context.configure(context.config.attributes["connection"], version_table="format_version")
context.run_migrations()
