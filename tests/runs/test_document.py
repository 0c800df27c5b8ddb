"""A run's document, as it travels and as two of them are joined."""

import os
import zlib
from contextlib import suppress

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from agent.records import Point
from agent.runs import document
from agent.runs.document import Document, joined, pack, unpack
from tests.support.records import START, record

STEPS = tuple(record("step_ended", step=str(step), seconds=step + 1) for step in range(8))
WHOLE = Document(job=record(), steps=STEPS, timeline=(Point(START + 5, 1, 2),), steps_left_out=3)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=3,
)


def test_it_comes_back_whole():
    assert unpack(pack(WHOLE)) == WHOLE


@given(st.data(), VALUES)
def test_any_value_in_any_field_is_taken_or_refused_with_a_cause(data, value):
    fields = msgspec.json.decode(msgspec.json.encode(WHOLE))
    part = data.draw(
        st.sampled_from([fields, fields["job"], fields["steps"][0], fields["timeline"][0]])
    )
    part[data.draw(st.sampled_from(sorted(part)))] = value
    with suppress(ValueError):
        found = unpack(zlib.compress(msgspec.json.encode(fields)))
        assert unpack(pack(found)).run("n1") == found.run("n1")


def test_one_that_is_too_large_keeps_its_latest_steps_and_counts_the_rest(monkeypatch):
    monkeypatch.setattr(document, "MAX_PACKED_BYTES", 6000)
    steps = (msgspec.structs.replace(s, largest_program=os.urandom(1000).hex()) for s in STEPS)
    found = unpack(pack(Document(job=record(), steps=tuple(steps))))
    assert ([step.step for step in found.steps], found.steps_left_out) == (list("4567"), 4)


def test_a_timeline_that_begins_anew_is_joined_to_the_one_before():
    early = Document(job=record("job_sample", seconds=9), timeline=(Point(START + 1, 0, 1),))
    for pair in ((early, WHOLE), (WHOLE, early)):
        assert [point.time - START for point in joined(*pair).timeline] == [1, 5]
