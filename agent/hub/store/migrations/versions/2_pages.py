"""Format 2: jobs' names in place of their digests, an index of each owner's jobs, and sign-ins."""

import json
import zlib
from contextlib import suppress

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"

_NAMED = sa.text(
    "SELECT id, job, (SELECT packed FROM documents WHERE run = id) AS packed FROM runs "
    "WHERE id > :after AND name IS NOT NULL ORDER BY id LIMIT 1000"
)
_RENAME = sa.text("UPDATE runs SET name = :name WHERE id = :id")
_SETTLE_AGAIN = sa.text("INSERT INTO changed_jobs VALUES (:job) ON CONFLICT DO NOTHING")


def upgrade() -> None:
    op.execute("ALTER TABLE runs RENAME COLUMN name_digest TO name")
    db, after = op.get_bind(), 0
    while runs := db.execute(_NAMED, {"after": after}).all():
        rows = [{"id": run.id, "job": run.job, "name": _name_in(run.packed)} for run in runs]
        db.execute(_RENAME, rows)
        if from_sacct := [row for row in rows if row["name"] is None]:
            db.execute(_SETTLE_AGAIN, from_sacct)
        after = runs[-1].id
    op.create_index("job_sums_owner", "job_sums", ["uid", "ended"])
    op.create_table(
        "sign_ins",
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("is_link", sa.Boolean, nullable=False),
        sa.Column("uid", sa.Text, nullable=False),
        sa.Column("sees_all", sa.Boolean, nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
    )
    op.create_index("sign_ins_owner", "sign_ins", ["uid", "expires_at"])


def _name_in(packed: bytes | None) -> str | None:
    with suppress(zlib.error, ValueError):
        name: str | None = json.loads(zlib.decompress(packed or b""))["job"].get("name")
        return name and name.replace("\0", "")[:256]
    return None
