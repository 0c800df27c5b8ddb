"""Every panel's query, on a real Prometheus that scrapes two real agents."""

import json
import subprocess
import threading
import time
from contextlib import suppress
from urllib.error import URLError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest

from tests.support.gpus import AmdGpu, gpu_job, process_in
from tests.support.nodes import GIB, Node
from tests.support.running import Daemon, free_port, serving, until
from tests.support.shared import PROJECT
from tests.support.skips import needs

DASHBOARDS = {p.stem: json.loads(p.read_text()) for p in PROJECT.glob("config/grafana/*.json")}
VARIABLES = {"$instance": "n1", "$job_id": "7", "$__rate_interval": "5s", "$__range": "1h"}
FIRST, SECOND = "0000:17:00.0 ", "0000:31:00.0 "

# By dashboard and panel: the figure of each legend, or in a table, of each row.
EXPECTED = {
    "cluster": {
        "Nodes": {"nodes": 2},
        "Silent nodes": {"nodes": 0},
        "Jobs": {"jobs": 2},
        "Unhealthy nodes": {"nodes": 1},
        "Idle GPUs": {"GPUs": 1},
        "CPUs": {"online": 32, "allocated": 20, "used by jobs": 9, "used outside jobs": 7},
        "Memory": {"in all": 128 * GIB, "allocated": 36 * GIB, "needed by jobs": 7 * GIB},
        "GPUs": {"in all": 2, "allocated": 2, "busy": 0.8},
        "Jobs that waste the most CPUs": {"7 alice": 8, "8 bob": 3},
        "Jobs that waste the most memory": {"7 alice": 26 * GIB, "8 bob": 3 * GIB},
        "Idle GPUs by name": {f"n1 {SECOND}7 alice": 1},
        "Unhealthy nodes by name": {"n2": 0},
        "Failing sources": {"n2 switches": 1},
    },
    "node": {
        "Healthy": {"healthy": 1},
        "Jobs": {"jobs": 2},
        "Free CPUs": {"CPUs": 4},
        "Free memory": {"memory": 44 * GIB},
        "CPUs": {"online": 16, "allocated": 12, "used by jobs": 7, "used outside jobs": 1},
        "Memory": {"in all": 64 * GIB, "allocated": 20 * GIB, "needed by jobs": 4 * GIB},
        "GPUs": {"in all": 2, "allocated": 2, "busy": 0.8},
        "CPUs used by each job": {"7 alice": 6, "8 bob": 1},
        "Memory needed by each job": {"7 alice": 3 * GIB, "8 bob": GIB},
        "Jobs by name": {"7 alice": 8, "8 bob": 4},
        "Each GPU: busy": {FIRST: 0.8, SECOND: 0},
        "Each GPU: memory": {FIRST: 5 * GIB, SECOND: 10 * 1024**2},
        "Each GPU: power": {FIRST: 300, SECOND: 42},
    },
    "job": {
        "CPUs": {"given": 16, "used": 8},
        "Memory": {"given": 32 * GIB, "needed": 6 * GIB, "with cached files": 8 * GIB},
        "GPUs": {"given": 2, "busy": 0.8, "idle": 1},
        "CPUs used on each node": {"n1": 6, "n2": 2},
        "CPUs used by each step": {"0": 8},
        "GPU memory": {"n1": 5 * GIB},
        "Time spent waiting": {"for a CPU": 0.25, "for memory": 0.05},
        "OOM kills": {"kills": 2},
        "Its nodes": {"n1 alice": 8, "n2 alice": 8},
    },
}


class Cluster:
    """Job 7 is on both nodes, with two GPUs on n1. Job 8 is on n1. Half of all CPUs are busy."""

    def __init__(self, directory):
        self.nodes = [
            Node(directory / name, host=name).processors(2, 4, 2) for name in ("n1", "n2")
        ]
        first, second = self.nodes
        second.pci("0000:00:00.0", "8086:0001", "0600")
        used, _idle = AmdGpu(first, 0), AmdGpu(first, 1)
        used.set(gpu_busy_percent=80, mem_info_vram_used=5 * GIB), used.power(300)
        wide = {"cpus": "0-7", "mem_mb": 16384}
        jobs = [gpu_job(first, 7, [0, 1]), gpu_job(second, 7, []), gpu_job(first, 8, [], uid=1002)]
        self.rates = {}
        for job, rate, limits in zip(
            jobs, (6, 2, 1), (wide, wide, {"cpus": "8-11", "mem_mb": 4096}), strict=True
        ):
            needed = (3 if job.id == 7 else 1) * GIB
            figures = {"kinds": (needed, 0, GIB), "used": needed + GIB, "pressure": (25, 5)}
            job.set(**limits, **figures, cpu_seconds=0, oom_kills=1)
            self.rates |= {job: rate, job.step(0, cpu_seconds=0): rate}
        used.open(process_in(list(self.rates)[1]), 5 * GIB)
        self.stopped = threading.Event()

    def work(self):
        began = time.monotonic()
        while not self.stopped.wait(0.01):
            seconds = time.monotonic() - began
            for cgroup, rate in self.rates.items():
                cgroup.set(cpu_seconds=rate * seconds)
            for node in self.nodes:
                node.write("proc/stat", f"cpu  {seconds * 800:.0f} 0 0 {seconds * 800:.0f} 0 0 0 0")


@pytest.fixture(scope="module")
def query(tmp_path_factory):
    directory = tmp_path_factory.mktemp("grafana")
    cluster, ports, web = Cluster(directory), [free_port(), free_port()], free_port()
    configs = ("", "expect: {sockets: 4}\ntopology: {switches: /none.conf}")
    daemons = [
        Daemon(node.path, node, f"metrics: {{listen: '127.0.0.1:{port}'}}\n{config}", 0.5)
        for node, port, config in zip(cluster.nodes, ports, configs, strict=True)
    ]
    targets = [
        {"targets": [f"127.0.0.1:{port}"], "labels": {"instance": node.path.name}}
        for node, port in zip(cluster.nodes, ports, strict=True)
    ]
    scraping = {"job_name": "node-agent", "scrape_interval": "500ms", "static_configs": targets}
    (directory / "prometheus.yml").write_text(json.dumps({"scrape_configs": [scraping]}))
    flags = [
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        f"--web.listen-address=127.0.0.1:{web}",
    ]

    def query(route, **parameters):
        url = f"http://127.0.0.1:{web}/api/v1/{route}?{urlencode(parameters)}"
        with suppress(URLError), build_opener(ProxyHandler({})).open(url) as reply:
            return json.load(reply)["data"]

    (worker := threading.Thread(target=cluster.work)).start()
    try:
        with serving(["prometheus", *flags], cwd=directory, stderr=subprocess.DEVNULL):
            until(lambda: query("label/job_id/values"), "a scrape", timeout=90)
            yield query
    finally:
        cluster.stopped.set(), worker.join()
        for daemon in daemons:
            daemon.stop()


def shown_in(panel, query):
    figures = {}
    for target in panel["targets"]:
        expression, legend = target["expr"], target["legendFormat"]
        for variable, value in VARIABLES.items():
            expression = expression.replace(variable, value)
        if panel["type"] == "table":
            columns = panel["transformations"][0]["options"]["include"]["names"]
            legend = " ".join(f"{{{{{name}}}}}" for name in columns if name != "Value")
        for series in query("query", query=expression)["result"]:
            labels = {"gpu_instance": ""} | series["metric"]
            name = legend.replace("{{", "{").replace("}}", "}").format_map(labels)
            figures[name] = float(series["value"][1])
    return figures


@needs("prometheus")
def test_each_panel_shows_the_right_figures_and_each_variable_has_values(query):
    def wrong():
        panels = ((name, panel) for name in DASHBOARDS for panel in DASHBOARDS[name]["panels"])
        shown = {(name, panel["title"]): shown_in(panel, query) for name, panel in panels}
        expected = {(name, title): f for name in EXPECTED for title, f in EXPECTED[name].items()}
        assert shown.keys() == expected.keys()
        return {
            key: shown[key] for key in shown if shown[key] != pytest.approx(expected[key], 0.15)
        }

    deadline = time.monotonic() + 90
    while found := wrong():  # the rates need some seconds of samples
        assert time.monotonic() < deadline, found
    for name, values in (("node", ["n1", "n2"]), ("job", ["7", "8"])):
        variable = DASHBOARDS[name]["templating"]["list"][1]["query"]
        metric, label = variable.removeprefix("label_values(").removesuffix(")").split(", ")
        assert query(f"label/{label}/values", **{"match[]": metric}) == values


@pytest.mark.parametrize("name", sorted(DASHBOARDS))
def test_each_rate_spans_several_scrapes_that_are_a_minute_apart(name):
    """Grafana makes the window four times the query's own `interval`, and not the panel's."""
    targets = [target for panel in DASHBOARDS[name]["panels"] for target in panel["targets"]]
    rates = [target for target in targets if "$__rate_interval" in target["expr"]]
    assert {target.get("interval") for target in rates} == {"1m"}
