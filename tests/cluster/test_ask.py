"""Queries of many nodes, with `--worker exec` or a stand-in for ssh."""

import json
import os

import pytest

from agent.formats.units import MIB
from tests.support.advice import serial
from tests.support.records import lines_of, text_of
from tests.support.running import COMMAND, limited_to, node_agent, on_terminal, parse_lines, program

TOPOLOGY = """echo '{"sockets": 2, "gpus": 4}'"""
HANG = "exec sleep 600"


@pytest.fixture
def ask(short_path):
    """Each node is a script of its name, or else the real command."""

    def run(*arguments, timeout="1h", runner=node_agent, **scripts):
        real = f'exec {" ".join(COMMAND)} "$@"'
        for number in range(1, 8):
            program(short_path / f"n{number}.sh", scripts.get(f"n{number}", real))
        places = ["--program", f"{short_path}/%h.sh", "--socket", f"{short_path}/%h/agent.sock"]
        return runner("cluster", *arguments, "--timeout", timeout, "--worker", "exec", *places)

    return run


def test_like_answers_are_folded_and_a_job_is_shown_across_its_nodes(ask, agents):
    agents(3)
    topology = ask("topology", "-w", "n[1-3]")
    assert topology.stdout == "n[1-2]: 2 sockets, 4 GPUs\nn3: 2 sockets, 3 GPUs\n"
    assert ask("status", "-w", "n3,n1").stdout.startswith("n[1,3]: agent ")
    health = ask("health", "-w", "n[1-3]")
    assert health.returncode == 1
    assert health.stdout == "n[1-2]: healthy\nn3: expected 4 GPUs, found 3\n"
    table = ask("steps", "--job", "7", "-w", "n[1-3]").stdout
    rows = [line.split() for line in table.splitlines()[2:]]
    assert [(*row[:4], row[-1]) for row in rows] == [
        ("7.0", "n[2-3]", "alice", "2", "2M-3M"),
        ("7.0", "n1", "alice", "8", "1M"),
    ]
    assert ask("steps", "--job", "8", "-w", "n[1-3]").stdout == "n[1-3]: no steps\n"


def test_a_report_joins_the_nodes_that_slurm_names(ask, agents, tmp_path):
    def with_slurm(*arguments):
        return node_agent(*arguments, env={"PATH": f"{tmp_path}:{os.environ['PATH']}"})

    agents(3)
    program(tmp_path / "sacct", "echo 'Slurm accounting storage is disabled' >&2; exit 1")
    program(tmp_path / "scontrol", "echo '   ReqNodeList=n9'; echo '   NodeList=n[1-2]'")
    report = ask("report", "7", runner=with_slurm)
    assert report.stdout.startswith("Job 7 of alice on n[1-2]\n")
    assert ("10 given" in report.stdout, report.returncode) == (True, 0)

    program(tmp_path / "sacct", "echo 'n[2-3]'; echo n1; echo 'None assigned'")
    records = parse_lines(ask("report", "7", "--json", runner=with_slurm).stdout)
    assert sorted((each["host"], each["cpus"]) for each in records) == [
        ("n1", 8),
        ("n2", 2),
        ("n3", 2),
    ]

    program(tmp_path / "sacct", "true")
    program(tmp_path / "scontrol", "echo '   NodeList=n1'; echo '   NodeList=forged'")
    refusal = ask("report", "7", runner=with_slurm).stderr
    assert refusal.endswith("sacct lists none; scontrol lists several jobs; give -w\n")


def test_a_node_that_gives_no_report_is_named_and_nothing_less_is_advised(ask, save):
    lean = save("log", text_of(lines_of(serial())))
    n1 = f"exec {' '.join(COMMAND)} report 7 --json --from {lean}"
    assert "Ask for --cpus-per-task=1" in ask("report", "7", "-w", "n1", n1=n1).stdout
    report = ask("report", "7", "-w", "n[1-3]", n1=n1, n2="echo '{}'")
    assert ("None: a part of the job is missing" in report.stdout, report.returncode) == (True, 1)
    assert "n2: garbled answer" in report.stderr
    assert "n3: no agent at" in report.stderr


def test_clamped_shares_and_oom_kills_are_marked_as_on_one_node(ask):
    step = '{"job": "7", "step": "0", "cpu_scaling": 1, "cpu_clamped": true, "oom_kills": 2}'
    shown = ask("steps", "-w", "n[1-2]", n1=f"echo '{step}'", n2=f"echo '{step}'").stdout
    row, clamped, killed = shown.splitlines()[2:]
    assert "*1%" in row
    assert clamped.startswith("* clamped")
    assert killed == "n[1-2]: 7.0 ran out of memory: 2 OOM kills"


def test_fit_goes_by_what_is_free_now_and_leaves_out_the_unhealthy_and_the_dead(ask, agents):
    agents(3)
    done = ask("fit", "--json", "--cpus", "20", "-w", "n[1-4]")
    assert (done.returncode, parse_lines(done.stdout)) == (0, [{"nodes": {"n1": 8, "n2": 12}}])
    assert "n3: left out: expected 4 GPUs, found 3" in done.stderr
    assert "n4: left out: no agent at" in done.stderr


def test_a_dead_or_garbled_node_costs_only_itself(ask):
    faults = {
        "n2": ("printf 'gone\\033[2J' >&2; exit 255", "gone\\x1b[2J"),
        "n3": ("echo '{\"sock'", "garbled answer"),
        "n4": ("""echo '{"sockets": "two", "gpus": 4}'""", "garbled answer"),
        "n5": ("exec cat /dev/zero", "answered with more than 16 MiB"),
        "n6": ("true", "garbled answer"),
    }
    scripts = {host: script for host, (script, _) in faults.items()}
    done = ask("topology", "--json", "-w", "n[1-6]", n1=TOPOLOGY, **scripts)
    good, *bad = parse_lines(done.stdout)
    assert (done.returncode, good) == (1, {"sockets": 2, "gpus": 4, "host": "n1"})
    for answer, (_, cause) in zip(bad, faults.values(), strict=True):
        assert answer["error"].startswith(cause)
    assert [line.split(": ")[1] for line in done.stderr.splitlines()] == list(faults)


def test_a_slow_node_costs_only_itself(ask):
    done = ask("topology", "--json", "-w", "n[1-2]", timeout="5", n1=HANG, n2=TOPOLOGY)
    slow, good = parse_lines(done.stdout)
    assert (done.returncode, good) == (1, {"sockets": 2, "gpus": 4, "host": "n2"})
    assert slow["error"] == "no answer in 5 s"
    assert done.stderr == "node-agent: n1: no answer in 5 s\n"


@pytest.mark.parametrize(
    ("relay", "timeout"),
    [
        ("kill -9 $$", "1h"),
        (HANG, "4"),
        ("exec cat /dev/zero", "1h"),
        ("""echo '{"host": "n5", "error": "x", "is_slow": true}'; echo junk""", "1h"),
    ],
    ids=["killed", "hung", "endless", "lying"],
)
def test_the_nodes_behind_a_failing_forwarder_are_asked_directly(ask, relay, timeout):
    script = f'[ "$2" != relay ] || {{ {relay}; exit; }}; {TOPOLOGY}'
    scripts = {"n1": script, "n2": script, "n5": TOPOLOGY}
    done = ask("topology", "-w", "n[1-2],n5", "--tree-width", "2", timeout=timeout, **scripts)
    assert (done.returncode, done.stdout) == (0, "n[1-2,5]: 2 sockets, 4 GPUs\n")


def test_a_forwarders_limit_is_on_each_line_and_not_on_their_sum(ask, save):
    records = [{"sockets": 2, "gpus": 4, "more": "x" * 9 * MIB}]
    lines = save("lines", text_of({"host": host, "records": records} for host in ("n1", "n2")))
    scripts = {"n1": f"cat {lines}", "n2": "false"}
    done = ask("topology", "-w", "n[1-2]", "--tree-width", "1", **scripts)
    assert (done.returncode, done.stdout) == (0, "n[1-2]: 2 sockets, 4 GPUs\n")


@pytest.mark.parametrize("action", [["status", "-w", "n1", "--worker", "exec"], ["relay"]])
def test_without_clustershell_the_message_says_what_to_install(tmp_path, action):
    (tmp_path / "ClusterShell.py").write_text("raise ImportError")
    request = {"version": 1, "host": "n1", "tree": {}, "queries": [], "transport": {}}
    done = node_agent(
        "cluster", *action, input=json.dumps(request), env={"PYTHONPATH": str(tmp_path)}
    )
    advice = "this needs ClusterShell: install node-agent with its `cluster` extra"
    assert (done.returncode, done.stderr) == (2, f"node-agent: {advice}\n")


def test_a_fanout_beyond_the_limit_of_open_files_is_refused_with_advice(tmp_path):
    def ask(fanout):
        flags = ("--worker", "exec", "--program", node, "--timeout", "1h", "--fanout", fanout)
        return node_agent("cluster", "topology", "-w", "n[1-100]", *flags, wrapper=limited_to(64))

    node = program(tmp_path / "node", TOPOLOGY)
    refused = ask("100")
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "lower --fanout" in refused.stderr
    assert "Traceback" not in refused.stderr
    assert ask("4").stdout == "n[1-100]: 2 sockets, 4 GPUs\n"


def test_no_name_or_option_reaches_a_shell_as_code(ask, short_path):
    hostile = f"'; touch {short_path}/x; $(touch {short_path}/x) `touch {short_path}/x` %n"
    done = ask("steps", "-w", "n1", "--job", hostile, n1=f'printf %s "$3" >{short_path}/got')
    assert (done.returncode, (short_path / "got").read_text()) == (0, f"--job={hostile}")
    for host in ("n1;id", "$(id)", "-oProxyCommand=id", "@all", "n*", "n1!n2"):
        assert ask("status", f"-w={host}").returncode == 2
    assert not os.path.exists(short_path / "x")


@pytest.mark.parametrize(("flags", "option"), [([], "-4"), (["--ssh-options=-6"], "-6")])
def test_ssh_is_run_with_the_sites_settings_for_clush(tmp_path, flags, option):
    ssh = program(tmp_path / "ssh", f'echo "$@" >{tmp_path}/got; {TOPOLOGY}')
    settings = f"ssh_path: {ssh}\nssh_user: ops\nssh_options: -4\nconnect_timeout: 7.5"
    (tmp_path / "clush.conf").write_text(f"[Main]\n{settings}")
    env = {"CLUSTERSHELL_CFGDIR": str(tmp_path)}
    assert node_agent("cluster", "topology", "-w", "n1", *flags, env=env).returncode == 0
    assert (tmp_path / "got").read_text() == (
        f"{option} -oForwardAgent=no -oForwardX11=no -l ops -oConnectTimeout=7 -oBatchMode=yes "
        "n1 echo node-agent-answer; node-agent topology --json\n"
    )


def test_a_terminal_gets_progress(ask):
    assert "Asking" in ask("topology", "-w", "n1", runner=on_terminal, n1=TOPOLOGY)


def test_nodes_that_were_not_asked_are_gaps_and_any_timeout_will_do(ask, agents, save):
    agents(4, config="")
    conf = save("slurm.conf", "NodeName=n4,n2,n3,n2-other")
    fit = ("fit", "--json", "--cpus", "24", "--slurm-conf", conf)
    done = ask(*fit, "-w", "n[2-4]", timeout="30d")
    assert parse_lines(done.stdout) == [{"nodes": {"n3": 14, "n4": 10}}]
    assert "has no node zz" in ask(*fit, "-w", "n2,zz").stderr


@pytest.fixture
def fit_on_idle_nodes(ask, save):
    """Every node has 8 free CPUs."""
    idle = """echo '{"cpus_online": 8, "cpus_free": 8}'"""
    script = f"""[ "$1" = node ] && {idle} || echo '{{"healthy": true, "problems": []}}'"""

    def run(hosts, conf=None):
        flags = ["--slurm-conf", save("slurm.conf", conf)] if conf else []
        scripts = {f"n{number}": script for number in range(1, 5)}
        done = ask("fit", "--json", "--cpus", "16", "-w", hosts, *flags, **scripts)
        return list(parse_lines(done.stdout)[0]["nodes"]), done.stderr

    return run


@pytest.mark.parametrize("conf", [None, "NodeName=n[3,1]\nNodeName=n[2,4]"])
def test_fit_takes_the_nodes_in_the_order_of_their_names(fit_on_idle_nodes, conf):
    assert fit_on_idle_nodes("n[4,2,3,1]", conf) == (["n1", "n2"], "")


def test_fit_through_a_tree_reads_slurm_conf_and_warns_once(ask, save):
    conf = save("slurm.conf", "NodeName=n1\nMaxNodeCount=2")
    flags = ("--cpus", "1", "--slurm-conf", conf, "--tree")
    done = ask("fit", "-w", "n[1-2]", *flags, n1="false", n2="false")
    assert done.stderr.count("so taken as dynamic") == 1


def test_fit_says_which_settings_it_does_not_model(fit_on_idle_nodes):
    conf = "NodeName=n[1-2]\nTopologyPlugin=topology/block\nSelectTypeParameters=CR_Core,CR_LLN"
    _, said = fit_on_idle_nodes("n[1-2]", conf)
    assert "does not model topology/block or CR_LLN, so Slurm may choose other nodes" in said


def test_a_long_line_and_a_last_line_without_its_end_are_read_whole(ask):
    long = "x" * 300_000
    script = f"""printf '{{"sockets": 2, "gpus": 4, "more": "{long}"}}'"""
    done = ask("topology", "--json", "-w", "n[1-2]", n1=script, n2=f"{script}; printf '\\r\\n'")
    assert [answer["more"] for answer in parse_lines(done.stdout)] == [long, long]
