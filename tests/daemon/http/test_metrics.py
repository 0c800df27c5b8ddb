import http.client
import json
import re
import socket
import subprocess
from contextlib import closing, suppress
from pathlib import Path

import pytest

from tests.support import meters
from tests.support.nodes import GIB, write
from tests.support.running import exchange, free_port, serving, until
from tests.support.shared import GPU_NODE, PROJECT
from tests.support.skips import needs

ODD = 'a"b\\c{d}'


@pytest.fixture
def busy(node):
    node.processors(2, 4, 2).pci("0000:17:00.0")
    job = node.job(7, cpus="0-3", mem_mb=8192)
    job.step(0, cpu_seconds=2.5, kinds=(3, 2, 1), pressure=(7, 0), oom_kills=1)
    node.job(8).step("extern")
    node.job(8, scope="system.slice/other_slurmstepd.scope").step("extern")
    node.cgroup_at(f"odd/{ODD}")
    return node


def config(port=None):
    listen = f"127.0.0.1:{port}" if port else "null"
    return f"steps: {{patterns: ['odd/{{job}}']}}\nmetrics: {{listen: {listen}}}"


def scrape(daemon):
    status, body = exchange(daemon.socket, b"GET /metrics HTTP/1.0\r\n\r\n")
    assert status == 200
    return body.decode()


def values(daemon, name, label=""):
    series = (line.rpartition(" ") for line in scrape(daemon).splitlines())
    return [
        float(value)
        for key, _, value in series
        if key.partition("{")[0] == f"node_agent_{name}" and label in key
    ]


def over_tcp(port, path):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read()


def test_figures_are_in_base_units_and_the_unknown_has_no_series(busy, start):
    daemon = start(busy, config()).probed()
    of_job = {
        "cpu_scaling_ratio": 0.25,
        "cpu_seconds_total": 2.5,
        "cpu_pressure_ratio": 0.07,
        "memory_allocated_bytes": 8 * GIB,
    }
    for name, value in of_job.items():
        assert values(daemon, f"step_{name}", 'job_id="7"') == [value]
    assert values(daemon, "step_cpus", 'job_id="8"') == values(daemon, "cpus_allocated") == []
    for name, value in {"gpus": 1, "healthy": 1, "lines_dropped_total": 0}.items():
        assert values(daemon, name) == [value]


def test_the_nodes_oom_counter_has_ended_steps_but_not_kills_from_before(busy, start):
    daemon = start(busy, config())
    assert values(daemon, "oom_kills_total") == [0]
    busy.job(9).step(0).finish(oom_kills=3)
    daemon.wait_for("step_ended")
    assert (values(daemon, "oom_kills_total"), values(daemon, "steps_ended_total")) == ([3], [1])


@needs("promtool")
def test_promtool_finds_nothing_wrong(busy, start):
    (busy.path / "proc/stat").write_text("?")
    text = scrape(start(busy, config()))
    assert 'node_agent_source_failing{source="cpu_times"} 1' in text
    done = subprocess.run(
        ["promtool", "check", "metrics"], input=text, text=True, capture_output=True
    )
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


@needs("promtool")
def test_the_alerts_fire_when_they_should_and_only_then():
    done = subprocess.run(
        ["promtool", "test", "rules", Path(__file__).with_name("alerts_test.yaml")],
        text=True,
        capture_output=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_metric_that_an_alert_names_exists(busy, start):
    alerts = (PROJECT / "config/prometheus/alerts.yaml").read_text()
    named = set(re.findall(r"node_agent_\w+", alerts))
    served = set()
    for root in (busy, GPU_NODE):
        daemon = start(root, config() + "\ntopology: {switches: /none.conf}").probed()
        daemon.ticks()
        served |= set(re.findall(r"# TYPE (\w+) ", scrape(daemon)))
        daemon.stop()
    assert named
    assert named <= served


def test_tcp_serves_only_metrics_waits_for_its_port_and_follows_a_reload(busy, start):
    with socket.create_server(("127.0.0.1", 0)) as squatter:
        port = squatter.getsockname()[1]
        daemon = start(busy, config(port))
        failure = daemon.wait_for("source_failed", source="metrics")
        assert "Address already in use" in failure["error"]
    daemon.wait_for("source_recovered", source="metrics")
    assert b'job_id="7"' in over_tcp(port, "/metrics")[1]
    for path in ("/", "/v1/steps", "/v1/events", "/metrics/../v1/node"):
        assert over_tcp(port, path)[0] == 404
    daemon.reload(config())
    daemon.ticks()
    with pytest.raises(ConnectionRefusedError):
        over_tcp(port, "/metrics")


@needs("prometheus")
def test_a_real_prometheus_scrapes_it(busy, start, tmp_path):
    def series():
        with suppress(ConnectionError, ValueError):
            _, body = over_tcp(web, "/api/v1/query?query=node_agent_step_cpu_seconds_total")
            return json.loads(body)["data"]["result"]

    port = free_port()
    start(busy, config(port))
    web = free_port()
    scraping = {
        "job_name": "node-agent",
        "scrape_interval": "1s",
        "static_configs": [{"targets": [f"127.0.0.1:{port}"]}],
    }
    (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [scraping]}))
    flags = [
        f"--config.file={tmp_path}/prometheus.yml",
        f"--storage.tsdb.path={tmp_path}/data",
        f"--web.listen-address=127.0.0.1:{web}",
    ]
    with serving(["prometheus", *flags], stderr=subprocess.DEVNULL):
        found = until(series, "a scrape", timeout=90)
    seconds = sorted((each["metric"]["job_id"], each["value"][1]) for each in found)
    assert seconds == [("7", "2.5"), ("8", "1"), ("8", "1"), (ODD, "1")]


def test_a_jobs_series_are_of_its_own_cgroup_and_those_of_steps_can_be_left_out(node, start):
    node.job(7, cpus="0-3").set(cpu_seconds=117).step("batch", cpu_seconds=7)
    daemon = start(node)
    assert values(daemon, "job_cpu_seconds_total", 'job_id="7"') == [117]
    assert values(daemon, "step_cpu_seconds_total") == [7]
    daemon.reload("metrics: {steps: false}")
    assert (values(daemon, "job_cpus"), values(daemon, "job_info")) == ([4], [1])
    assert "node_agent_step_" not in scrape(daemon)


def test_a_series_keeps_its_labels_when_the_owner_is_learned(node, start):
    def names(metric):
        lines = scrape(daemon).splitlines()
        return [
            line.rpartition(" ")[0] for line in lines if line.startswith(f"node_agent_{metric}{{")
        ]

    job = node.job(7, cpus="0-3")
    job.step("extern")
    daemon = start(node)
    before = names("job_cpus"), names("step_cpus")
    job.step(0)
    daemon.wait_for("job_sample", user="alice")
    assert (names("job_cpus"), names("step_cpus")[1:]) == before
    assert ['user="alice"' in name for name in names("job_info")] == [True]


def test_power_energy_and_io(node, start):
    meters.acpi(node, 400), meters.nfs(node, meters.nfs_mount('/a"b'))
    job = node.job(7, cpus="0-3").set(cpu_seconds=1)
    write(job.file("io.stat"), "8:0 rbytes=12 wbytes=34")
    job.step(0)
    daemon = start(node)
    daemon.ticks(3)
    text = exchange(daemon.socket, b"GET /metrics HTTP/1.0\r\n\r\n")[1].decode()
    for series in (
        r'power_watts\{source="acpi"\} (39\d|40\d)',
        r"energy_idle_joules_total \d",
        r'io_read_bytes_per_second\{name="/a\\"b",kind="nfs"\} 0',
        r'job_info\{.*energy_basis="measured"\} 1',
        r"job_energy_joules_total\{.*\} [1-9]",
        r"job_io_write_bytes_total\{.*\} 34",
    ):
        assert re.search(f"^node_agent_{series}", text, re.MULTILINE), series
