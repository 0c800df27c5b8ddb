"""The first line of an array's report."""

import pytest

from tests.support.records import lines_of, run, text_of


@pytest.mark.parametrize(("running_on", "ended_on"), [("n1", "n2"), ("n2", "n1")])
def test_a_task_is_running_while_any_of_its_nodes_is(cli, save, running_on, ended_on):
    runs = (
        run(5, array_id="4_1", host=running_on, event="job_sample", busy=[8, 8]),
        run(5, array_id="4_1", host=ended_on),
        run(6, array_id="4_2", state="COMPLETED"),
    )
    log = save("log", text_of(lines_of(*sorted(runs, key=lambda each: each.host))))
    title = cli("report", 4, "--from", log).out.splitlines()[0]
    assert set(title.partition(": ")[2].split(", ")) == {"1 running", "1 COMPLETED"}
