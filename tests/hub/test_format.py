"""The store's format, and the example of its settings."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import yaml
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from agent.config.loader import build, read_layer
from agent.hub.settings import Settings
from agent.hub.store.database import Database
from agent.hub.store.tables import metadata
from tests.support.shared import PROJECT


def test_the_migrations_make_the_tables_that_the_code_uses(store):
    with store.database.reading() as db:
        context = MigrationContext.configure(db, opts={"version_table": "format_version"})
        assert compare_metadata(context, metadata) == []
    assert store.get("hub")["format"] == "1"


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
