"""The store's format, and the example of its settings."""

import gzip
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import msgspec
import pytest
import yaml
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from agent.config.loader import build, read_layer
from agent.hub.questions.recent import similar_jobs
from agent.hub.questions.view import View
from agent.hub.rights import Rights
from agent.hub.settings import Settings
from agent.hub.store.copying import copy
from agent.hub.store.database import Database
from agent.hub.store.tables import metadata
from tests.support.shared import PROJECT


def test_the_migrations_make_the_tables_that_the_code_uses(store):
    with store.database.reading() as db:
        context = MigrationContext.configure(db, opts={"version_table": "format_version"})
        assert compare_metadata(context, metadata) == []
    assert store.get("hub")["format"] == "2"


def test_hubs_that_start_together_make_one_store(new_database):
    def start(url):
        with closing(Database(url, may_be_new=True)) as database:
            database.migrate()
            with database.reading() as db:
                return db.exec_driver_sql("SELECT count(*) FROM store").scalar()

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(start, [new_database()] * 3)) == [1, 1, 1]


def test_the_example_has_every_setting_at_its_default():
    example = PROJECT / "config/hub.yaml"
    assert list(yaml.safe_load(example.read_text())) == list(Settings.__struct_fields__)
    assert build([read_layer(str(example), section=Settings)], Settings) == Settings()


def recent(store):
    """As of the day on which the stored jobs ran."""
    (run,) = store.get("runs?job=811")["runs"]
    with store.database.reading() as db:
        view = View(db, Rights("0", sees_all=True), run["job"]["end_time"])
        return msgspec.to_builtins(list(similar_jobs(view, "1001", "md", run["job"]["cluster"])))


@pytest.mark.parametrize(
    "stored", sorted(PROJECT.glob("tests/data/hub/format-*")), ids=lambda p: p.name
)
def test_a_stored_hub_opens_whole_on_either_database(store, stored, tmp_path):
    """It has two jobs of a real agent's, one of them running, and sacct's entry of the other."""
    (file := tmp_path / "old.db").write_bytes(gzip.decompress((stored / "hub.db.gz").read_bytes()))
    with closing(Database(f"sqlite:///{file}")) as old, store.database.writing() as new:
        old.migrate()
        copy(old, new)
    ((ended,), (running,)) = (store.get(f"runs?job={job}")["runs"] for job in (811, 812))
    assert (ended["job"]["name"], len(ended["steps"]), running["running"]) == ("md", 1, True)
    assert [(group["name"], group["runs"]) for group in store.get("usage?ended=yes")["groups"]] == [
        ("alice", 1)
    ]
    assert [job["runs"][0]["job"]["job"] for job in recent(store)] == ["811"]
    assert [node["host"] for node in store.get("hub")["nodes"]] == ["n1"]
