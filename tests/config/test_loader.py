import msgspec
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from agent import paths
from agent.config import Config, Origin
from agent.errors import UsageError
from tests.support.shared import PROJECT

SHIPPED = PROJECT / "config/agent.yaml"
CLEAN = "interval: 5m\nscaling:\n  max: 80\ntopology:\n  source: sysfs\n"


@pytest.fixture
def read(save):
    return lambda content: Origin(str(save("agent.yaml", content))).load()


def keys(mapping):
    return {key: keys(value) if isinstance(value, dict) else None for key, value in mapping.items()}


def test_the_shipped_file_has_every_key_at_its_default():
    assert Origin(str(SHIPPED)).load() == Config()
    assert keys(yaml.safe_load(SHIPPED.read_text())) == keys(msgspec.to_builtins(Config()))


@pytest.mark.parametrize("content", ["", "# nothing\n", "---\n", "scaling:\n", "interval:\n"])
def test_an_empty_file_or_key_is_the_default(read, content):
    assert read(content) == Config()


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        CLEAN.encode("utf-16"),
        CLEAN.upper(),
        CLEAN.replace("\n", "  \n\n"),
        CLEAN.replace("80", '"080"'),
    ],
)
def test_a_file_as_people_save_it_is_the_clean_one(read, content):
    assert read(content) == read(CLEAN) != Config()


def test_values_are_read_as_typed_and_not_as_yaml_guesses(read):
    config = read(
        "host: 123.10\nsocket: {group: 0660}\ncontroller: {enabled: ON, node_name: no}\n"
        "scaling: {max: 010}\ntopology: {gpus: {include: 1002:0059}}"
    )
    assert (config.host, config.socket.group, config.scaling.max) == ("123.10", "0660", 10)
    assert (config.controller.enabled, config.controller.node_name) == (True, "no")
    assert config.topology.gpus.include == ("1002:0059",)


def test_an_alias_is_read_once_in_a_list(read):
    config = read("steps: {patterns: [&a 'a/{job}', *a, 'b/{job}', *a]}\nhost: *a")
    assert (config.steps.patterns, config.host) == (("a/{job}", "b/{job}"), "a/{job}")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\nintervall: 5", "line 2: intervall: unknown key; did you mean interval?"),
        ("scaling:\n  top: 5", "line 2: scaling.top: unknown key; the keys here are min, max"),
        ("interval: 5\nInterval: 6", "line 2: interval: repeated key, first on line 1"),
        ("scaling: {min: 120}", "scaling.min (120) is above scaling.max (100)"),
        ("scaling: {max: 1.5}", "line 1: scaling.max: expected a whole number"),
        ("scaling: {max_steps_per_node: 0}", "scaling.max_steps_per_node: expected 1 or more"),
        ("interval: 0", "interval: expected a duration from 10ms"),
        ("interval: .nan", "interval: expected a duration such as"),
        ("interval: [1]", "interval: expected one value"),
        ("scaling: 5", "line 1: scaling must hold keys"),
        ("scaling.max: 90", "write each part of the name on a line of its own"),
        ("steps: {patterns: [a/{job}]}", "quote a value that holds {"),
        ("output: {buffer: 1048576}", "line 1: output.buffer: expected a size from 1M to 4G"),
        pytest.param(f"socket: {{path: {'x' * 108}}}", "at most 107 bytes", id="socket"),
        ("- a", "the file must hold keys"),
        ("[a]: 1", "a key must be a single word"),
        ("topology:\n  cron: */5 * * * *", "quote a value that starts with *"),
        ("topology: {cron: '61 * * * *'}", "topology.cron: expected the minute as"),
        ("topology: {source: lspci}", "expected one of auto, hwloc, sysfs"),
        ("topology: {source: sysfs, file: a.xml}", "topology.file cannot go with"),
        ("topology: {gpus: {exclude: [nvidia]}}", "topology.gpus.exclude: expected a PCI id"),
        ("steps: {patterns: [a/b]}", "expected {job} once"),
        ("steps: {patterns: ['../{job}']}", "expected a path below"),
        ("steps: {patterns: ['{step}/{job}']}", "expected {step} in a directory below"),
        ('root: "a\\0b"', "root: expected one line"),
        ("a: 1\n\tb: 2", "line 2: not valid YAML"),
        ("host: a\n---\nhost: b", "line 2: not valid YAML: expected a single document"),
        (b"host: caf\xe9\n", "not UTF-8 text"),
        ('host: "\\UFFFFFFFF"', "a \\U escape or %YAML version is too large"),
        ('host: "\\U00110000"', "a \\U escape or %YAML version is too large"),
        pytest.param("[" * 5000, "nested too deeply", id="deep"),
        ("\n" + "[" * 17 + "]" * 17, "line 2: nested too deeply: the limit is 16 levels"),
        pytest.param("#" * 300_000, "larger than the limit of 256 KiB", id="large"),
    ],
)
def test_a_refusal_names_the_file_the_place_and_the_cause(read, tmp_path, content, message):
    with pytest.raises(UsageError) as refusal:
        read(content)
    assert str(refusal.value).startswith(f"{tmp_path}/agent.yaml: ")
    assert message in str(refusal.value)


@given(
    st.lists(st.sampled_from([*"{}[]:,&*!-?|>'\"\n ", "scaling", "min", "host", "5", "<<", "\\U"]))
)
def test_any_text_is_settings_or_a_refusal(tmp_path_factory, pieces):
    path = tmp_path_factory.getbasetemp() / "any.yaml"
    path.write_text("".join(pieces))
    try:
        outcome = Origin(str(path)).load()
    except UsageError as error:
        outcome = str(error)
    assert isinstance(outcome, Config) or outcome.startswith(str(path))


def test_the_systems_file_is_read_if_present_and_flags_win(tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "CONFIG", str(tmp_path / "agent.yaml"))
    assert Origin().load() == Config()
    (tmp_path / "agent.yaml").write_text("interval: 7\nroot: /a\nsocket: {path: /b, group: g}")
    assert Origin().load().interval == 7
    config = Origin(root="/c", socket="/d", interval=9).load()
    assert (config.root, config.interval) == ("/c", 9)
    assert (config.socket.path, config.socket.group) == ("/d", "g")
