"""A job's page, as `report --html` prints it with no hub."""

import random
import re

import pytest
from msgspec.structs import replace

from agent.advice.report import report_of
from agent.pages.job import job_page
from tests.support.advice import gpu, job, run_on, serial, step
from tests.support.nodes import GIB
from tests.support.pages import AS_SHOWN, HOSTILE, Read
from tests.support.records import HOUR, lines_of, run, text_of
from tests.support.running import node_agent
from tests.support.shared import GPU_NODE


def page_of(*runs):
    return Read(job_page(report_of(runs)))


def test_it_has_the_findings_of_the_json_first_and_all_their_options_on_one_line(cli, save):
    log = save("log", text_of(lines_of(serial(name="md", time_limit_seconds=24 * HOUR))))
    (record,) = cli("report", 7, "--json", "--from", log).records
    page = Read(cli("report", 7, "--html", "--from", log).out)
    assert len(record["findings"]) == 3
    places = [page.text.index(finding["text"]) for finding in record["findings"]]
    later = [page.text.index(each) for each in ("Use against request", "Over time", "Steps")]
    assert [*places, *later] == sorted([*places, *later])
    (options,) = re.findall(r"submission: (.*?) Copy", page.text)
    assert set(options.split()) == {o for each in record["findings"] for o in each["options"]}
    assert "CPUs 12% 8 given, 1 busy on average" in page.text
    assert page.links == []


def test_of_two_nodes_that_ran_out_of_memory_the_greater_option_is_to_be_copied():
    killed = {"state": "OUT_OF_MEMORY", "oom_kills": 1, "nodes": 2}
    runs = [
        job(host=f"n{size}", mem_allocated_bytes=size * GIB, mem_peak_bytes=size * GIB, **killed)
        for size in (12, 16)
    ]
    assert "submission: --mem=32G Copy" in page_of(*runs).text


def test_options_that_do_not_go_together_are_not_joined():
    killed = {"state": "OUT_OF_MEMORY", "oom_kills": 1, "mem_peak_bytes": 16 * GIB}
    crowded = job(busy=[32] * 4, mem_per_cpu_bytes=2 * GIB, **killed)
    larger = job(8, array_id="7_2", mem_allocated_bytes=64 * GIB, mem_needed_peak_bytes=50 * GIB)
    for runs, option in (
        ([crowded], "--mem-per-cpu=4G"),
        ([job(array_id="7_1", **killed), larger], "--mem=32G"),
    ):
        text = page_of(*runs).text
        assert ("Next time" in text, f"{option} Copy" in text) == (False, True)


def test_what_is_not_known_is_called_unknown(cli):
    page = Read(cli("report", 4711, "--html", "--root", GPU_NODE).out)
    assert {row["Time"] for row in page.tables["Steps"]} == {"unknown"}
    assert "CPUs unknown 16 given" in page.text
    assert "There is no chart" in page.text


def test_names_stay_text_in_any_locale(save):
    named = dict.fromkeys(("name", "account", "partition", "user", "cluster"), HOSTILE)
    programs = [{"name": f"{HOSTILE}é", "cpu_seconds": 9}]
    log = save("log", text_of(lines_of(job(programs=programs, steps=[step(HOSTILE)], **named))))
    env = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    page = Read(node_agent("report", "7", "--html", "--from", log, env=env).stdout)
    assert (page.tags.count("script"), page.tags.count("img")) == (1, 0)
    assert page.tables["Programs"][0]["Program"] == f"{AS_SHOWN}é"
    assert page.tables["Steps"][0]["Step"] == AS_SHOWN


def test_its_times_have_their_date_and_zone(save):
    log = save("log", text_of(lines_of(serial())))
    html = node_agent("report", "7", "--html", "--from", log, env={"TZ": "CET-1"}).stdout
    assert "from 2026-09-21 15:13 CET to 2026-09-21 16:13 CET" in Read(html).text


def test_each_gpu_has_a_row():
    rows = page_of(run_on(gpu(0, 90), gpu(1, None))).tables["GPUs"]
    assert [(row["Busy"], row["Notes"]) for row in rows] == [("90%", ""), ("0%", "never opened")]


def test_a_step_is_summed_over_its_nodes():
    steps = [
        step(0, cpu_seconds=busy * HOUR, cpu_efficiency_percent=busy / 0.08) for busy in (8, 2)
    ]
    steps[1] = replace(steps[1], mem_needed_peak_bytes=15 * GIB)
    (row,) = page_of(*(job(host=f"n{n}", steps=[steps[n]]) for n in (0, 1))).tables["Steps"]
    assert [row[name] for name in ("CPUs", "Busy", "CPU time", "Needed")] == [
        *("16", "62%", "10h00m", "15G")
    ]


@pytest.mark.parametrize("noun", ["Node", "Task"])
def test_of_5000_the_odd_one_comes_first_and_the_page_stays_small(noun):
    chance, usual = random.Random(1), job(busy=[8] * 4, nodes=5000 if noun == "Node" else 1)

    def one(number):
        own = {"job_key": str(number), "cpu_seconds": chance.uniform(7, 8) * HOUR}
        if noun == "Task":
            own |= {"job": str(100 + number), "array_id": f"7_{number}"}
        if number == 4321:
            own |= {"cpu_seconds": 0} if noun == "Node" else {"state": "FAILED"}
        return replace(usual, host=f"n{2 * number}", job=replace(usual.job, **own))

    page = page_of(*map(one, range(5000)))
    assert page.tables[f"{noun}s"][0][noun] == {"Node": "n8642", "Task": "7_4321"}[noun]
    assert f"{noun}s by how busy their CPUs were" in page.text
    assert ("One node stands out: n8642 (idle" in page.text) == (noun == "Node")
    assert "calls for a change" not in page.text
    assert "1 to 50 of 5,000" in page.text
    assert len(page.html.encode()) < 300_000


def test_a_run_with_no_figures_at_all_has_a_page():
    figures = ("cpus", "cpu_seconds", "start_time", "end_time", "wall_seconds", "read_time", "uid")
    assert "unknown" in page_of(run(**dict.fromkeys(figures))).text


def test_it_is_either_html_or_json(cli):
    assert cli("report", 7, "--html", "--json").status == 2
