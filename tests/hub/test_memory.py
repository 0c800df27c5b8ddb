"""What a hub that runs for months does not hold on to."""

import pytest

from tests.support.hubs import parcel_of
from tests.support.nodes import MIB
from tests.support.records import run
from tests.support.running import arenas_of


def test_the_hubs_threads_share_one_heap(start_hub):
    hub = start_hub()
    hub.send(run())
    assert arenas_of(hub.process) == 1


@pytest.mark.parametrize("new_database", ["sqlite"], indirect=True)
def test_batches_of_many_sizes_leave_few_prepared_statements(store):
    parcels = [parcel_of(run(job)) for job in range(200)]
    for size in range(140, 200):
        store.post("n1", parcels[:size])
    with store.database.writing() as db:
        if not db.exec_driver_sql("SELECT sqlite_compileoption_used('ENABLE_STMTVTAB')").scalar():
            pytest.skip("this SQLite does not list its statements")
        assert db.exec_driver_sql("SELECT sum(mem) FROM sqlite_stmt").scalar() < MIB
