"""The life cycle as a pure function: no node, no loop and no clock."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.jobs.lifecycle.state import LifecycleState, Line, Phase, Read, Removed, Signal, advance

FULL = Read(populated=True, cpu_seconds=1, seen_live=True)
EMPTY = Read(populated=False, cpu_seconds=2, has_all_counters=True, seen_live=True)
UNUSED = Read(populated=False, cpu_seconds=0, seen_live=True)
ON_V1 = Read(populated=None, cpu_seconds=0, seen_live=True)
REMOVED = Removed(seen_live=True)
WAIT = Signal.TIME_PASSED


def after(*events, runs_once=True, made_at=0.0):
    """The life after these (time, event) pairs. With no `made_at`, a scan found it late."""
    life = LifecycleState(
        runs_once=runs_once, found_at=0.0, first_task_at=made_at, already_running=False
    )
    for now, event in events:
        life = advance(life, event, now)
    return life


def test_a_step_waits_for_its_first_task_however_long_that_takes():
    waiting = (0, UNUSED), (50, Signal.TICK), (99, WAIT)
    assert after(*waiting).due is None
    life = after(*waiting, (100, FULL))
    assert (life.phase, life.due, life.first_task_at) == (Phase.RUNNING, Line.START, 100)


@pytest.mark.parametrize(("read", "runs_once"), [(ON_V1, True), (UNUSED, False)])
def test_where_no_task_is_waited_for_the_limits_get_a_second_or_until_a_tick(read, runs_once):
    assert after((0, read), (0.99, WAIT), runs_once=runs_once).phase is Phase.PENDING
    assert after((0, read), (1, WAIT), runs_once=runs_once).phase is Phase.RUNNING
    assert after((0, read), (0.1, Signal.TICK), runs_once=runs_once).phase is Phase.RUNNING
    assert after((0, read), runs_once=runs_once, made_at=None).phase is Phase.RUNNING


def test_an_emptied_step_lingers_for_half_a_second():
    emptied = (0, FULL), (10, EMPTY)
    assert after(*emptied, (10.2, Signal.TICK), (10.49, WAIT)).phase is Phase.EMPTY
    life = after(*emptied, (10.3, EMPTY), (10.5, WAIT))
    assert (life.phase, life.last_task_at, life.complete) == (Phase.ENDED, 10, True)


def test_a_task_that_enters_meanwhile_continues_the_step():
    life = after((1, FULL), (10, EMPTY), (10.4, FULL), (20, WAIT))
    assert (life.phase, life.first_task_at, life.last_task_at) == (Phase.RUNNING, 1, None)
    assert not life.complete


def test_a_step_that_can_get_new_tasks_ends_only_with_its_cgroup():
    emptied = (0, FULL), (10, EMPTY), (99, WAIT), (99, Signal.AGENT_STOPS)
    assert after(*emptied, runs_once=False).phase is Phase.EMPTY
    life = after(*emptied, (100, REMOVED), runs_once=False)
    assert (life.phase, life.last_task_at, life.complete) == (Phase.ENDED, 10, True)


@pytest.mark.parametrize("missed", [Signal.TASKS_MISSED, Removed(seen_live=False)])
@pytest.mark.parametrize("runs_once", [True, False])
def test_counters_stay_final_after_a_gap_only_if_no_new_task_can_have_run(missed, runs_once):
    life = after((0, FULL), (1, EMPTY), (1.1, missed), runs_once=runs_once)
    assert life.complete is runs_once


def test_a_change_that_a_later_scan_found_has_no_time():
    late = after((5, Read(populated=True, seen_live=False)), (9, Removed(seen_live=False)))
    assert (late.first_task_at, late.last_task_at, late.complete) == (None, None, False)


reads = st.builds(
    Read,
    populated=st.none() | st.booleans(),
    cpu_seconds=st.sampled_from([None, 0, 1]),
    has_all_counters=st.booleans(),
    seen_live=st.booleans(),
)
signals = st.sampled_from([s for s in Signal if s not in (Signal.TOOK_OVER, Signal.MERGED)])
events = st.lists(reads | signals | st.builds(Removed, seen_live=st.booleans()), max_size=30)


@given(events, st.booleans())
def test_any_events_give_one_start_and_then_one_end(events, runs_once):
    life, lines = after(runs_once=runs_once), []
    for now, event in enumerate([*events, REMOVED, *[Signal.LINE_WRITTEN] * 3]):
        if event is Signal.LINE_WRITTEN and life.due:
            lines.append(life.due)
        life = advance(life, event, now * 0.3)
    assert lines == [Line.START, Line.END]
    assert life.deadline is None
