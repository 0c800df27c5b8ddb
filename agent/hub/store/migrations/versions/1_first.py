"""Format 1. Like every migration, it never changes once it is released."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None

_ID = sa.BigInteger().with_variant(sa.Integer, "sqlite")
_COUNTS = "jobs runs unfinished end_missed unmeasured unlimited gpus_unmeasured program_jobs"
_HOURS = (
    "cpu_held cpu_used cpu_busy cpu_unused mem_held mem_needed gpu_held gpu_used gpu_seen "
    "gpu_unused cpu_part cpu_whole mem_part mem_whole"
)
_INDEXES = {
    "runs": {"job": "job", "ended": "ended id", "owner": "uid ended"},
    "documents": {"ended": "ended"},
    "accounted": {"ended": "ended"},
    "job_sums": {"job": "job", "began": "began ended", "ended": "ended began"},
    "day_sums": {"began": "began ended", "ended": "ended began"},
    "block_sums": {"began": "began ended", "ended": "ended began"},
}
_PARTIAL_INDEXES = (
    ("runs", "name", "name_digest uid ended", "name_digest IS NOT NULL"),
    ("runs", "short_job", "short_job", "short_job IS NOT NULL"),
    ("runs", "alias", "alias", "alias IS NOT NULL"),
    ("runs", "array_job", "array_job", "array_job IS NOT NULL"),
    ("runs", "running", "id", "running_at IS NOT NULL"),
    ("runs", "running_on", "host running_at", "running_at IS NOT NULL"),
    ("accounted", "alias", "alias", "alias IS NOT NULL"),
    ("accounted", "array_job", "array_job", "array_job IS NOT NULL"),
    ("job_sums", "apart", "ended began", "runs = 0"),
)


def _keys(names: str, kind: Any = sa.Text) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, primary_key=True, autoincrement=False) for name in names.split()]


def _required(names: str, kind: Any = sa.Text) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names.split()]


def _optional(names: str, kind: Any = sa.Text) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name in names.split()]


def _sums() -> list[sa.Column[Any]]:
    return (
        _required("began ended", sa.BigInteger)
        + _optional("cluster uid user account partition program")
        + _required(_COUNTS, sa.Integer)
        + _optional(_HOURS, sa.Double)
    )


def upgrade() -> None:
    tables = {
        "store": _required("writes longest_seconds", sa.BigInteger)
        + _optional("accounted_until details_from sums_from", sa.Double),
        "runs": _keys("id", _ID)
        + _required("host job_key job")
        + _optional("short_job alias array_job cluster uid user account partition name_digest")
        + _required("began ended", sa.Double)
        + _optional("running_at", sa.Double)
        + _required("line", sa.LargeBinary)
        + _optional("points", sa.LargeBinary),
        "documents": _keys("run", _ID)
        + _required("ended", sa.Double)
        + _required("packed", sa.LargeBinary),
        "accounted": _keys("job")
        + _keys("submit_time", sa.BigInteger)
        + _keys("cluster")
        + _optional("alias array_job uid account")
        + _optional("ended", sa.Double)
        + _required("entry", sa.LargeBinary),
        "users": _keys("uid cluster") + _required("name"),
        "changed_jobs": _keys("job"),
        "job_sums": _sums() + _required("job") + _required("run_ids", sa.LargeBinary),
        "day_sums": _sums(),
        "block_sums": _sums(),
        "stale_sums": _keys("step", sa.Integer) + _keys("ended", sa.BigInteger),
        "nodes": _keys("host cluster")
        + _required("history")
        + _required("heard_at silent_at", sa.Double)
        + _required("has_stopped", sa.Boolean)
        + _required("name secret_digest")
        + _required("state", sa.LargeBinary),
        "awaited": _keys("name") + _required("since", sa.Double),
        "positions": _keys("host history")
        + _required("number", sa.BigInteger)
        + _required("key")
        + _required("moved_at", sa.Double),
        "gaps": _keys("host cause")
        + _keys("since", sa.Double)
        + _required("until", sa.Double)
        + _optional("detail"),
    }
    for table, columns in tables.items():
        op.create_table(table, *columns)
        for name, keys in _INDEXES.get(table, {}).items():
            op.create_index(f"{table}_{name}", table, keys.split())
    for table, name, keys, condition in _PARTIAL_INDEXES:
        where = sa.text(condition)
        op.create_index(
            f"{table}_{name}", table, keys.split(), sqlite_where=where, postgresql_where=where
        )
    op.create_index("runs_key", "runs", ["job_key", "host", "cluster"], unique=True)
    op.execute("INSERT INTO store (writes, longest_seconds) VALUES (0, 0)")
