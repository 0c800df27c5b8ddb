import os
import shutil

import pytest

from tests.support import hwloc, shared
from tests.support.running import on_terminal, plain

THREE_GPUS = hwloc.document(*hwloc.gpus(3))


@pytest.fixture
def files(tmp_path, monkeypatch):
    directory = tmp_path / "pbs home/server_priv/topology"
    directory.mkdir(parents=True)
    (directory / "gpu001").write_text(THREE_GPUS)
    (directory / "w1").write_text("sockets:4,gpus:0,mics:0")
    monkeypatch.setenv("PBS_HOME", str(tmp_path / "pbs home"))
    monkeypatch.setenv("PBS_CONF_FILE", str(tmp_path / "pbs.conf"))
    return directory


@pytest.fixture
def info(cli, files):
    return lambda arguments: cli("pbs-topologyinfo", *arguments.split())


@pytest.mark.parametrize("row", shared.topology_rows("hwloc-xml", "basil", "windows"))
def test_real_files_give_the_right_counts_or_on_request_the_originals(info, files, row):
    shutil.copy(shared.SHARED / "topology" / row["file"], files / "n")
    assert info("-s n")[:2] == (0, f"n {row['sockets']}\n")
    licenses = info("-l n")
    if row["licences"]:
        assert licenses == (0, f"n {row['licences']}\n", "")
    else:
        assert "GPUs that are not described" in licenses.err
    for flag in "sl":
        outcome = info(f"--pbs-counting -{flag} n w1")
        first, second = outcome.out.splitlines()
        if row[f"pbs_{flag}"] == "crash":
            assert (outcome.status, first[:10]) == (1, "n:  error:")
        else:
            assert (outcome.status, first) == (0, f"n  {row[f'pbs_{flag}']}")
        assert second.startswith("w1 ")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("-s gpu001 w1", "gpu001 2\nw1     4\n"),
        ("w1 -l gpu001 w1", "w1     1\ngpu001 2\nw1     1\n"),
        ("-ls w1", "w1 4\n"),
        ("--sock w1", "w1 4\n"),
        (
            "--lic w1 a-longer-name",
            "w1            1\nno socket information available for node a-longer-name\n",
        ),
        ("-s", "max/map failed: max() arg is an empty sequence\n"),
    ],
)
def test_flags_columns_and_messages_are_the_originals(info, arguments, expected):
    assert info(arguments)[:2] == (0, expected)


def test_all_takes_every_file_and_ignores_names(info, files):
    (files / "dangling").symlink_to("nowhere")
    assert sorted(info("-al other").out.splitlines()) == ["gpu001   2", "w1       1"]
    shutil.rmtree(files)
    assert info("-as")[:2] == (0, f"{files}:  No such file or directory (2)\n")
    files.mkdir()
    assert info("-as") == (0, "", "")


def test_without_a_count_to_print_it_prints_nothing(info):
    assert info("-a")[:2] == (1, "")
    assert info("-x").status == 2


def test_the_home_comes_from_pbs_conf_if_not_from_the_environment(info, tmp_path, monkeypatch):
    monkeypatch.delenv("PBS_HOME")
    assert info("-s w1")[:2] == (1, "PBS_HOME must be present in the caller's environment\n")
    conf = f'\ufeff#PBS_HOME=/old\r\nA=b\r\n\r\nexport PBS_HOME="{tmp_path}/pbs home" # here\r\n'
    (tmp_path / "pbs.conf").write_text(conf)
    assert info("-s w1") == (0, "w1 4\n", "")


def test_pbs_conf_is_read_whole_up_to_its_limit_and_then_refused(info, tmp_path, monkeypatch):
    monkeypatch.delenv("PBS_HOME")
    conf = tmp_path / "pbs.conf"
    text = f"A=b\nPBS_HOME='{tmp_path}/pbs\0 home'".rjust(2**20, "\n")
    conf.write_text(text)
    assert info("-s w1") == (0, "w1 4\n", "")
    conf.write_text(text + "\nPBS_HOME=/elsewhere")
    assert info("-s w1") == (1, "", f"node-agent: {conf}: larger than the limit of 1 MiB\n")


def test_pbs_counting_needs_a_basil_protocol_only_once_there_is_a_node(info, files):
    (files / "a").write_text("<BasilResponse/>")
    (files / "b").write_text('<BasilResponse protocol="x"><Node/></BasilResponse>')
    assert info("--pbs-counting -s a b").out.splitlines() == [
        "a 0",
        "b:  error: line 1: the protocol is not a number",
    ]


def test_a_bad_file_costs_only_its_own_line(info, files):
    (files / "cut").write_text(THREE_GPUS[:330])
    (files / "dir").mkdir()
    (files / "bin").write_bytes(b"\xff\x00")
    os.mkfifo(files / "fif")
    outcome = info("-s cut dir bin fif w1")
    cut, directory, binary, fifo, good = outcome.out.splitlines()
    assert cut.startswith("cut:  parsing error at line 7, column ")
    assert directory == f"{files}/dir:  Is a directory (21)"
    assert binary.startswith("bin:  error: line 1: expected XML")
    assert (fifo, good, outcome.status) == ("fif:  error: not a regular file", "w1  4", 1)


def test_pbs_counting_keeps_the_originals_faults(info, files):
    version = '<info name="hwlocVersion" value="2.9.0"/>'
    versioned = THREE_GPUS.replace('"Machine">', f'"Machine">{version}')
    contents = {
        "a": THREE_GPUS,
        "b": versioned,
        "c": "\ufeff" + versioned,
        "d": "",
        "e": versioned[:-30],
    }
    for name, content in contents.items():
        (files / name).write_text(content)
    outcome = info("--pbs-counting -s a b c d e")
    *counts, error, so_far = outcome.out.splitlines()
    assert (counts, so_far, outcome.status) == (["a 0", "b 2", "c 0", "d 0"], "e 2", 0)
    assert error.startswith("e:  parsing error at line ")


def test_a_terminal_gets_a_progress_bar_and_the_same_lines(files):
    env = {"PBS_HOME": str(files.parents[1])}
    written = on_terminal("pbs-topologyinfo", "-s", "gpu001", "w1", "--config", os.devnull, env=env)
    assert "Counting" in written
    assert "gpu001 2\n" in plain(written)
    assert "w1     4\n" in plain(written)
