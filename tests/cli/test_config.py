import yaml


def test_what_config_show_prints_is_a_config_that_shows_the_same(cli, save):
    shown = cli("config", "show", config="interval: 5m\noutput: {buffer: 1G}\nhost: 'no'").out
    assert "interval: 300" in shown
    path = save("shown.yaml", shown)
    assert cli("config", "check", path) == (0, f"{path}: ok\n", "")
    assert yaml.safe_load(cli("config", "show", path).out) == yaml.safe_load(shown)


def test_config_check_only_warns_of_directories_that_this_machine_lacks(cli):
    outcome = cli("config", "check", config="root: /absent\noutput: {file: /absent/log}")
    assert outcome.status == 0
    assert outcome.err.count("this machine has no directory /absent") == 2


def test_config_check_warns_of_a_missing_file_of_switches(cli):
    outcome = cli("config", "check", config="topology: {switches: /absent}")
    assert "topology.switches: this machine has no file /absent" in outcome.err


def test_config_check_says_when_there_is_no_file(cli):
    assert "defaults are in force" in cli("config", "check").out
