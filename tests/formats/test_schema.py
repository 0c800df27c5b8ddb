import json

from jsonschema import Draft202012Validator

from tests.support.running import parse_lines, run_once
from tests.support.shared import GPU_NODE


def test_the_schema_is_sound_and_refuses_a_wrong_line(cli):
    schema = json.loads(cli("schema").out)
    Draft202012Validator.check_schema(schema)
    line = parse_lines(run_once(GPU_NODE).stdout)[-1]
    is_valid = Draft202012Validator(schema).is_valid
    assert is_valid(line)
    for wrong in ({"job": 7}, {"event": "node_sample"}, {"seq": 0}, {"mem_source": "guess"}):
        assert not is_valid(line | wrong)
