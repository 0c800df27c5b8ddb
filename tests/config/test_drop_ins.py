import subprocess

import pytest
import yaml

from agent import paths
from tests.support.running import HOUR, parse_lines, program
from tests.support.shared import PROJECT


@pytest.fixture
def config(cli, node, save, tmp_path):
    """Writes the system's config and its drop-ins, and returns a function that runs `config`."""

    def config(main=None, **drop_ins):
        (tmp_path / "etc/agent.d").mkdir(parents=True, exist_ok=True)
        if main is not None:
            save("etc/agent.yaml", main)
        for name, text in drop_ins.items():
            save(f"etc/agent.d/{name if '.' in name else f'{name}.yaml'}", text)
        return lambda *arguments: cli("config", *arguments, "--root", node)

    return config


def shown(run, *flags):
    outcome = run("show", *flags)
    assert outcome.status == 0, outcome.err
    return yaml.safe_load(outcome.out)


def test_each_key_comes_from_the_last_file_that_gives_it(config, tmp_path):
    run = config(
        "interval: 5s\nscaling: {min: 2, max: 90}\nsteps: {patterns: ['a/{job}']}\nalign: true",
        b="scaling: {max: 70}\nsteps: {patterns: ['b/{job}']}",
        a="scaling: {max: 80}\ninterval: 7s\nalign: null\noutput:",
    )
    settings = shown(run)
    assert (settings["interval"], settings["align"]) == (7, False)
    assert (settings["scaling"]["min"], settings["scaling"]["max"]) == (2, 70)
    assert settings["steps"]["patterns"] == ["b/{job}"]
    notes = dict(line.split("# ") for line in run("show").out.splitlines() if "# " in line)
    etc = tmp_path / "etc"
    assert {key.split(":")[0].strip(): file for key, file in notes.items()} == {
        "root": "--root",
        "min": f"{etc}/agent.yaml",
        **dict.fromkeys(("interval", "align"), f"{etc}/agent.d/a.yaml"),
        **dict.fromkeys(("max", "patterns"), f"{etc}/agent.d/b.yaml"),
    }
    assert run("check").out.replace(f"{etc}/", "") == (
        "agent.yaml: ok\n  gives scaling.min\n"
        "agent.d/a.yaml: ok\n  gives interval, align\n"
        "agent.d/b.yaml: ok\n  gives scaling.max, steps.patterns\n"
    )


@pytest.mark.parametrize(
    ("hosts", "host", "applies"),
    [
        ("n[1-4]", "n1", True),
        ("N[1-4],gpu7", "n1.cluster.example", True),
        ("n1.cluster.example", "N1.cluster.example", True),
        ("['gpu[1-2]', n1]", "n1", True),
        ("n[01-04]", "n1", False),
        ("n[10-19]", "n1", False),
    ],
)
def test_a_drop_in_with_hosts_is_only_for_those(config, node, hosts, host, applies):
    node.write("proc/sys/kernel/hostname", host)
    run = config(a=f"\ufeffHosts: {hosts}\r\n\r\ninterval: 7s\r\n")
    assert shown(run)["interval"] == (7 if applies else 30)


def test_the_host_is_the_configs_and_another_can_be_asked_for(config):
    run = config("host: gpu2", a="hosts: gpu[1-4]\ninterval: 7s")
    assert (shown(run)["interval"], shown(run, "--host", "cpu1")["interval"]) == (7, 30)


@pytest.mark.parametrize("mistake", ["interval: often", "expect:\n\tgpus: 4"])
def test_a_mistake_in_another_hosts_file_fails_only_the_check(config, mistake):
    run = config(a=f"hosts: gpu[1-4]\n{mistake}")
    assert shown(run)["interval"] == 30
    checked = run("check")
    assert (checked.status, "a.yaml: line " in checked.err) == (2, True)


@pytest.mark.parametrize(
    ("files", "error"),
    [
        ({"a": "hosts:\ninterval: 7s"}, "a.yaml: line 1: hosts: is empty"),
        ({"a": "hosts: n[1-"}, "a.yaml: line 1: hosts: "),
        ({"a": "hosts: [n[1-4]]"}, "quote a value that holds ["),
        ({"a": "hosts: n1\nhosts: n2"}, "a.yaml: line 2: hosts: repeated key"),
        ({"main": "hosts: n1"}, "only a drop-in can have it"),
        ({"a": "host: gpu[1-4]"}, "did you mean hosts?"),
        ({"a": "hosts: gpu*"}, "expected a hostlist"),
        ({"main": "scaling: {min: 50}", "a": "scaling: {max: 40}"}, "a.yaml: scaling.min (50) is"),
        ({f"f{n}": "" for n in range(1025)}, "more files than the limit of 1024"),
    ],
    ids=range(9),
)
def test_a_bad_drop_in_is_named(config, files, error):
    outcome = config(**files)("show")
    assert (outcome.status, error in outcome.err) == (2, True), outcome.err


def test_other_files_are_not_read_and_the_check_says_so(config):
    run = config(**{"a.yml": "interval: 7s", ".a.yaml.swp": "\0", "b.yaml.rpmnew": "interval: 8s"})
    assert shown(run)["interval"] == 30
    assert run("check").err.count("is not read") == 2


def test_a_reload_reads_a_new_drop_in(node, start):
    daemon = start(node, interval=HOUR)
    daemon.config.with_suffix(".d").mkdir()
    (daemon.config.with_suffix(".d") / "a.yaml").write_text("hosts: n1\nscaling: {max: 40}")
    daemon.reload("")
    assert daemon.get("scale?cpus=16")["cpu_scaling"] == 40


def test_one_directory_holds_what_was_learned_of_two_kinds_of_node(config, cli, node, tmp_path):
    gpu_node = type(node)(tmp_path / "gpu", host="gpu1").processors(2, 4, 2)
    gpu_node.gpus(2), node.processors(1, 8, 2)
    learned = {
        name: cli("health", "--learn", "--hosts", hosts, "--root", root).out
        for name, hosts, root in (("gpu", "gpu[1-8]", gpu_node), ("cpu", "n[1-400]", node))
    }
    config("expect: {gpu_pci_id: ['1002:740f'], gpus: 8}", **learned)
    assert [cli("health", "--root", root).out for root in (node, gpu_node)] == ["healthy\n"] * 2
    node.write("proc/sys/kernel/hostname", "gpu2")
    assert "expected 2 sockets, found 1" in cli("health", "--root", node).out


def test_doctors_commands_can_be_pasted_beside_the_shipped_config(cli, node, save, tmp_path):
    save("etc/agent.yaml", (PROJECT / "config/agent.yaml").read_text())
    node.job(7).step(0)
    node.cgroup_at("kubepods.slice")
    program(tmp_path / "systemctl", "true")
    commands = [
        each["command"] for each in parse_lines(cli("doctor", "--json", "--root", node).out)
    ]
    printed = cli("doctor", "--root", node).out
    for command in filter(None, commands):
        as_printed = "".join(f"  {line}\n" for line in command.splitlines())
        assert as_printed in printed
        subprocess.run(
            ["sh", "-c", f"umask 077; {as_printed}"], env={"PATH": f"{tmp_path}:/bin"}, check=True
        )
    settings = yaml.safe_load(cli("config", "show").out)
    assert (
        settings["controller"]["enabled"] is settings["schedulers"]["kubernetes"]["enabled"] is True
    )
    assert {path.stat().st_mode & 0o444 for path in tmp_path.glob("etc/agent.d/*")} == {0o444}
    assert settings["history"]["file"] == paths.HISTORY


@pytest.mark.parametrize(
    "hosts",
    ["hosts:\u00a0n1", "hosts: n\u20131", "hosts: n2,\n\n  n1", "hosts: n2\nhosts: n1", "hosts:n1"],
)
def test_a_drop_in_for_this_host_is_applied_or_refused_and_never_skipped(cli, node, save, hosts):
    save("agent.d/gpu.yaml", f"{hosts}\ninterval: 7s\n")
    outcome = cli("config", "show", save("agent.yaml", ""), "--root", node)
    assert "interval: 7" in outcome.out or (outcome.status, "gpu.yaml: line" in outcome.err) == (
        2,
        True,
    )


def test_a_file_that_may_be_meant_as_a_drop_in_is_named(cli, node, save, start, short_path):
    for name in ("gpu.yml", "README", "old.yaml.rpmsave"):
        save(f"agent.d/{name}", "interval: 7s")
    (short_path / "agent.d").symlink_to(save("agent.yaml", "").with_name("agent.d"))
    daemon = start(node)
    errors = cli("node", "--root", node, "--config", daemon.config).err
    for error in (errors, daemon.wait_for("source_failed", source="config")["error"]):
        assert error.removeprefix("node-agent: ").startswith(
            f"{short_path}/agent.d/gpu.yml is not read"
        )


def test_a_directory_of_drop_ins_that_leads_nowhere_is_refused(cli, save, tmp_path):
    (tmp_path / "agent.d").symlink_to("unmounted")
    assert "agent.d: No such file" in cli("config", "check", save("agent.yaml", "")).err


def test_what_is_shown_of_a_short_retention_reads_back_the_same(cli, save):
    shown = cli("config", "show", save("a.yaml", "history: {keep: 90s, max_size: 2M}")).out
    assert cli("config", "show", save("a.yaml", shown)).status == 0
    assert (
        "could be MiB or GiB"
        in cli("config", "check", save("a.yaml", "history: {max_size: 2}")).err
    )
