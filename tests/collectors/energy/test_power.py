"""The node's power, from each kind of meter."""

import os
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.collectors.energy import cray as cray_source
from tests.support import shared
from tests.support.meters import RANGE, Metering, acpi, cray, rapl
from tests.support.running import matching, pick

CAPTURES = shared.cases(lambda: [shared.SHARED / "meters/ceems/sys"], lambda path: "ceems")


@pytest.fixture
def metering(track, node):
    return lambda: Metering(track(node, tick=False))


def power(agent):
    return pick(agent.node, "power_watts", "power_source")


def failures(agent):
    return agent.tracking.sources.failures


def test_rapl_adds_packages_and_memory_and_nothing_that_overlaps_them(node, metering):
    def zones(joules):
        (
            rapl(node, "0", 3 * joules),
            rapl(node, "0:1", joules),
            rapl(node, "1", joules, "package-0-die-1"),
        )
        rapl(node, "0:0", joules, "core"), rapl(node, "2", 9 * joules, "psys")
        node.write("sys/class/powercap/intel-rapl-mmio:0/name", "package-0")

    zones(10)
    assert power(agent := metering()) == (None, "rapl")
    zones(10 + 1200)
    assert power(agent.tick()) == (200, "rapl")


def test_each_rapl_counter_wraps_at_its_own_range(node, metering):
    rapl(node, "0", RANGE / 1e6 - 1000), rapl(node, "0:0", 65_000, wraps_at=65_712_999_613)
    agent = metering()
    rapl(node, "0", RANGE / 1e6 + 5000), rapl(node, "0:0", 66_500, wraps_at=65_712_999_613)
    assert power(agent.tick()) == (250, "rapl")


def test_rapl_that_went_unread_for_long_may_have_wrapped_twice(node, metering):
    rapl(node, "0", 0)
    agent = metering()
    rapl(node, "0", 300_000)
    assert power(agent.tick(1000)) == (None, "rapl")
    assert "may have wrapped" in failures(agent)["rapl"]
    agent.tick()
    rapl(node, "0", 309_000)
    assert (power(agent.tick()), failures(agent)) == ((300, "rapl"), {})


def test_a_rapl_counter_that_steps_back_has_not_wrapped(node, metering):
    rapl(node, "0", 5000)
    agent = metering()
    rapl(node, "0", 4999)
    assert power(agent.tick()) == (None, "rapl")


def test_a_counter_that_stands_still_is_no_figure(node, metering):
    rapl(node, "0", 0)
    assert power(metering().tick()) == (None, "rapl")


@pytest.mark.parametrize("place", ["hwmon2", "hwmon2/device"], ids=["Linux 6.15", "earlier"])
def test_acpi_is_integrated_and_is_preferred_to_rapl(node, metering, place):
    node.write("sys/class/hwmon/hwmon0/name", "coretemp")
    rapl(node), acpi(node, 300, place)
    agent = metering()
    acpi(node, 500, place)
    assert power(agent.tick()) == (400, "acpi")


@pytest.mark.parametrize(
    ("meters", "note"),
    [
        ({"hwmon2": 0}, "gives no figure"),
        ({"hwmon2": 4294967.295}, "gives no figure"),
        ({"hwmon2": 90, "hwmon3": 200}, "none of the 2 ACPI meters"),
    ],
)
def test_an_acpi_meter_that_cannot_be_trusted_gives_way(node, metering, cli, meters, note):
    rapl(node)
    for place, watts in meters.items():
        acpi(node, watts, place)
    assert (power(agent := metering()), failures(agent)) == ((None, "rapl"), {})
    assert note in cli("doctor", "--json", "--root", node).out


@pytest.mark.parametrize(
    ("meter", "expected"), [(cray, (100, "cray")), (rapl, (700, "rapl+gpus"))], ids=["cray", "rapl"]
)
def test_gpus_count_once(node, metering, meter, expected):
    meter(node, joules=1000)
    agent = metering()
    meter(node, joules=4000)
    assert power(agent.tick(gpu_watts=600)) == expected


@pytest.mark.parametrize(
    ("change", "error"),
    [({"freshness": 1000}, "stopped rising"), ({"startup": 5}, "begun anew")],
)
def test_cray_counters_that_stall_or_restart_are_distrusted(node, metering, change, error):
    cray(node, 1000), acpi(node, 300)
    agent = metering()
    cray(node, 9000, **change)
    assert power(agent.tick()) == (None, "cray")
    assert error in failures(agent)["cray"]


def test_a_garbled_meter_costs_only_the_power(node, metering):
    counter = rapl(node)
    node.job(7, cpus="0-3").step(0)
    agent = metering()
    counter.write_text("12x\n")
    assert (power(agent.tick()), [*agent.jobs]) == ((None, "rapl"), ["7"])
    assert failures(agent) == {"rapl": f"{counter}: expected a number, found '12x'"}


def test_a_meter_that_comes_later_is_found_after_a_probe(node, metering):
    assert power(agent := metering()) == (None, None)
    rapl(node)
    assert power(agent.tick()) == (None, None)
    assert power(agent.probe().tick()) == (None, "rapl")


@pytest.mark.parametrize("capture", CAPTURES)
def test_the_captures(node, metering, capture):
    shutil.copytree(capture, node.path / "sys", dirs_exist_ok=True, copy_function=shutil.copyfile)
    agent = metering()
    cray(node, 1360621494 + 873 * 30)
    assert power(agent.tick()) == (873, "cray")
    shutil.rmtree(node.path / "sys/cray")
    agent.probe().tick()
    node.write(
        "sys/class/powercap/intel-rapl:1:0/energy_uj", 64930394974 + 1500 * 10**6 - 65712999613
    )
    assert power(agent.tick()) == (50, "rapl")


@given(st.integers(0, 10**18 - 1), st.sampled_from(["", " 1734094386309238 us"]))
def test_any_number_of_crays_joules(joules, time):
    assert cray_source.parse_joules(f"{joules} J{time}\n") == joules


@pytest.mark.skipif(
    os.geteuid() != 0 or not shutil.which("setpriv"), reason="needs root and setpriv"
)
def test_rapl_that_is_denied_is_null_and_no_failure_and_doctor_gives_the_rule(node, cli, start):
    counter = rapl(node)
    counter.chmod(0o400)
    findings = cli("doctor", "--json", "--root", node).out
    assert "only root can read the RAPL counters" in findings
    assert f"install -m 644 {shared.PROJECT}/config/udev/90-node-agent-rapl.rules" in findings

    os.chown(counter, 1001, 1001)
    daemon = start(node, wrapper=["setpriv", "--bounding-set=-all"])
    assert pick(daemon.ticks(), "power_watts", "power_source") == (None, None)
    assert matching(daemon.lines(), "source_failed") == []
    counter.chmod(0o440)
    assert "the meter is RAPL" in cli("doctor", "--json", "--root", node).out
