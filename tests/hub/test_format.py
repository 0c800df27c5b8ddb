"""The store's format, and the example of its settings."""

import gzip
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import msgspec
import pytest
import yaml
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import MetaData, text

from agent.config.loader import build, read_layer
from agent.hub.questions.recent import similar_jobs
from agent.hub.questions.view import View
from agent.hub.rights import Rights
from agent.hub.settings import Settings
from agent.hub.store.copying import copy
from agent.hub.store.database import Database
from agent.hub.store.tables import metadata
from agent.hub.store.upkeep import catch_up
from agent.runs.document import pack
from tests.support.hubs import document_of
from tests.support.records import run
from tests.support.running import pick
from tests.support.shared import PROJECT


def test_the_migrations_make_the_tables_that_the_code_uses(store):
    with store.database.reading() as db:
        context = MigrationContext.configure(db, opts={"version_table": "format_version"})
        assert compare_metadata(context, metadata) == []
    assert store.get("hub")["format"] == "3"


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
    (group,) = store.get("usage?ended=yes")["groups"]
    assert pick(group, "name", "runs", "energy_kwh", "runs_energy_unmeasured") == (
        "alice",
        1,
        None,
        1,
    )
    assert [job["runs"][0]["job"]["job"] for job in recent(store)] == ["811"]
    assert [node["host"] for node in store.get("hub")["nodes"]] == ["n1"]


def test_a_store_of_format_1_gets_its_names_back_from_its_documents_and_from_sacct(
    new_database, tmp_path, monkeypatch
):
    url, stored = new_database(), PROJECT / "tests/data/hub/format-1/hub.db.gz"
    (file := tmp_path / "old.db").write_bytes(gzip.decompress(stored.read_bytes()))
    with (
        closing(Database(f"sqlite:///{file}")) as old,
        closing(Database(url, may_be_new=True)) as database,
    ):
        with monkeypatch.context() as patch:
            patch.setattr(command, "upgrade", lambda config, _, up=command.upgrade: up(config, "1"))
            database.migrate()
        with old.reading() as source, database.writing() as db:
            (tables := MetaData()).reflect(source)
            for name in ("runs", "documents", "accounted"):
                rows = source.execute(tables.tables[name].select()).mappings()
                db.execute(tables.tables[name].insert(), list(map(dict, rows)))
            db.execute(text("UPDATE runs SET name_digest = 'a digest'"))
            packed = pack(document_of(run(812, name="its own")))
            its_id = "SELECT id FROM runs WHERE job = '812'"
            db.execute(
                text(f"UPDATE documents SET packed = :p WHERE run = ({its_id})"), {"p": packed}
            )
        database.migrate()
        catch_up(database)
        with database.reading() as db:
            names = db.execute(text("SELECT job, name FROM runs ORDER BY job")).all()
    assert names == [("811", "md"), ("812", "its own")]
