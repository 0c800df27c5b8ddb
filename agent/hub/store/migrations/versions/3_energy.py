"""Format 3: energy and carbon in the sums. No run that was summed before has a figure for them."""

import sqlalchemy as sa
from alembic import op

revision = "3"
down_revision = "2"


def upgrade() -> None:
    for table in ("job_sums", "day_sums", "block_sums"):
        for count in ("energy_unmeasured", "energy_apportioned", "carbon_unknown"):
            op.add_column(table, sa.Column(count, sa.Integer, nullable=False, server_default="0"))
        for amount in ("energy_kwh", "carbon_kg"):
            op.add_column(table, sa.Column(amount, sa.Double))
        op.execute(f"UPDATE {table} SET energy_unmeasured = runs")
