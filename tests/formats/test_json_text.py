import json

from hypothesis import example, given
from hypothesis import strategies as st

from agent.formats.json_text import json_line


@given(st.text())
@example("\x7f")
@example('\\\x9b2J\u202e\u2028\x85"\U000e0001 José')
def test_any_text_comes_back_from_a_line_of_printable_ascii(text):
    line = json_line({text: [text]}).decode("ascii")
    assert (line[:-1].isprintable(), line[-1]) == (True, "\n")
    assert json.loads(line) == {text: [text]}
