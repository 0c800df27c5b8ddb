"""The tables. A change here needs a migration in migrations/versions.

Agents and imports write `runs` and `documents`. The sums are made from `runs`, and can be made
again at any time: nothing is ever added to one, so no run that comes twice can count twice.
"""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    literal_column,
    text,
)

from agent.runs.usage import Sums

DAY = 86400
BLOCK = 32 * DAY

GROUPS = ("cluster", "uid", "user", "account", "partition", "program")
COUNTS = (*Sums.COUNTS, "program_jobs")  # a job with two main programs counts for each of them

metadata = MetaData()

_ID = BigInteger().with_variant(Integer, "sqlite")  # which makes it SQLite's rowid


def _key(name: str, kind: Any = Text) -> Column[Any]:
    return Column(name, kind, primary_key=True, autoincrement=False)


def _required(name: str, kind: Any) -> Column[Any]:
    return Column(name, kind, nullable=False)


def _texts(*names: str) -> list[Column[Any]]:
    return [Column(name, Text) for name in names]


def _sparse(name: str, *columns: str, where: str = "") -> Index:
    """An index of only those rows that have its first column."""
    condition = text(where or f"{columns[0]} IS NOT NULL")
    return Index(name, *columns, sqlite_where=condition, postgresql_where=condition)


def _sums(name: str, *more: Column[Any] | Index) -> Table:
    """`began` and `ended` are those of whole jobs, rounded down to the table's step."""
    return Table(
        name,
        metadata,
        _required("began", BigInteger),
        _required("ended", BigInteger),
        *_texts(*GROUPS),
        *(_required(count, Integer) for count in COUNTS),
        *(Column(hours, Double) for hours in Sums.HOURS),
        *more,
        Index(f"{name}_began", "began", "ended"),
        Index(f"{name}_ended", "ended", "began"),
    )


# One row. Each writer updates it first, and so they take turns, even those of several hubs.
store = Table(
    "store",
    metadata,
    _required("writes", BigInteger),
    _required("longest_seconds", BigInteger),  # of any job
    Column("accounted_until", Double),  # how far sacct has been read
    Column("details_from", Double),  # runs that ended earlier may have no document
    Column("sums_from", Double),  # and these are gone
)

# One job on one node. Its groups include what the job's other nodes, or sacct, have told.
runs = Table(
    "runs",
    metadata,
    _key("id", _ID),
    _required("host", Text),
    _required("job_key", Text),
    _required("job", Text),
    *_texts("short_job", "alias", "array_job"),  # the other ways to type its id
    *_texts("cluster", "uid", "user", "account", "partition"),
    Column("name", Text),  # as long as it has a document
    _required("began", Double),
    _required("ended", Double),  # or its last reading
    Column("running_at", Double),  # when it was last known to run; null once it is over
    _required("line", LargeBinary),  # its `JobLine`
    Column("points", LargeBinary),  # once it has no document: its timeline around each midnight
    Index("runs_key", "job_key", "host", "cluster", unique=True),
    Index("runs_job", "job"),
    Index("runs_ended", "ended", "id"),
    Index("runs_owner", "uid", "ended"),
    _sparse("runs_name", "name", "uid", "ended"),
    _sparse("runs_short_job", "short_job"),
    _sparse("runs_alias", "alias"),
    _sparse("runs_array_job", "array_job"),
    _sparse("runs_running", "id", where="running_at IS NOT NULL"),
    _sparse("runs_running_on", "host", "running_at", where="running_at IS NOT NULL"),
)

# As its node packed it, with any fields that this release does not know.
documents = Table(
    "documents",
    metadata,
    _key("run", _ID),
    _required("ended", Double),
    _required("packed", LargeBinary),
    Index("documents_ended", "ended"),
)

# Each attempt of a job, as sacct has it.
accounted = Table(
    "accounted",
    metadata,
    _key("job"),
    _key("submit_time", BigInteger),
    _key("cluster"),
    *_texts("alias", "array_job", "uid", "account"),
    Column("ended", Double),
    _required("entry", LargeBinary),
    _sparse("accounted_alias", "alias"),
    _sparse("accounted_array_job", "array_job"),
    Index("accounted_ended", "ended"),
)

users = Table("users", metadata, _key("uid"), _key("cluster"), _required("name", Text))

changed_jobs = Table("changed_jobs", metadata, _key("job"))  # their `job_sums` are out of date

# A row for each job, or if its runs are in different groups, for each of those. A job that still
# runs, or differs in more than its program, is apart: its rows count no run, and each question
# works it out from the runs themselves.
job_sums = _sums(
    "job_sums",
    _required("job", Text),
    _required("run_ids", LargeBinary),
    Index("job_sums_job", "job"),
    Index("job_sums_owner", "uid", "ended"),
    _sparse("job_sums_apart", "ended", "began", where="runs = 0"),
)
IS_APART = job_sums.c.runs == literal_column("0")  # as the index has it
day_sums = _sums("day_sums")
block_sums = _sums("block_sums")

# The days and blocks whose sums are out of date.
stale_sums = Table("stale_sums", metadata, _key("step", Integer), _key("ended", BigInteger))

nodes = Table(
    "nodes",
    metadata,
    _key("host"),
    _key("cluster"),
    _required("history", Text),
    _required("heard_at", Double),
    _required("silent_at", Double),  # from when on it is overdue
    _required("has_stopped", Boolean),  # with everything sent
    _required("name", Text),  # Slurm's for it, as `short_name` gives it
    _required("secret_digest", Text),
    _required("state", LargeBinary),  # its `NodeState`
)

# The nodes that sacct has shown with a job since they were last heard from, by their short names.
awaited = Table("awaited", metadata, _key("name"), _required("since", Double))

# Up to where the hub has every end of a history.
positions = Table(
    "positions",
    metadata,
    _key("host"),
    _key("history"),
    _required("number", BigInteger),
    _required("key", Text),
    _required("moved_at", Double),
)

# The links that have not been used, and the browsers that have used one.
sign_ins = Table(
    "sign_ins",
    metadata,
    _key("digest"),  # of its token
    _required("is_link", Boolean),
    _required("uid", Text),
    _required("sees_all", Boolean),
    _required("expires_at", Double),
    Index("sign_ins_owner", "uid", "expires_at"),
)

gaps = Table(
    "gaps",
    metadata,
    _key("host"),
    _key("cause"),
    _key("since", Double),  # 0 is all the time before
    _required("until", Double),
    Column("detail", Text),
)
