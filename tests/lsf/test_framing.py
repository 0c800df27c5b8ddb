"""Damage to the file costs only the records that it touches, and is always reported."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.lsf.framing import MAX_RECORD_BYTES, Framer
from agent.lsf.jobs import Accounting, parse_job
from tests.support.lsf import GENERATED, pieces_of, record
from tests.support.running import parse_lines


def jobs_and_errors(text, size=65536):
    data = text.encode()
    jobs, errors = [], []
    for _, piece in pieces_of(*(data[at : at + size] for at in range(0, len(data), size))):
        try:
            jobs.append(parse_job(piece, Accounting()))
        except ValueError as error:
            errors.append(str(error))
    return jobs, errors


def job(number):
    return parse_job(record(number).encode(), Accounting())


@pytest.mark.parametrize("filler", [b"x" * 65536, b"x" * 65535 + b"\n"], ids=["line", "quote"])
def test_an_endless_line_or_quote_is_one_error_and_is_not_kept(filler):
    framer = Framer()
    for chunk in [b'"JOB_FINISH" "10.1" "', *[filler] * 200]:
        assert framer.feed(chunk) == []
    buffers = [each for each in vars(framer).values() if isinstance(each, bytes | bytearray)]
    assert sum(map(len, buffers)) < 1.1 * MAX_RECORD_BYTES
    (_, fault), (_, good) = framer.feed(b"\n" + record().encode())
    assert (fault, good) == ("longer than the limit of 4 MiB", record().encode().strip())


@given(st.integers(1, 3000))
def test_how_the_bytes_arrive_makes_no_difference(size):
    data = GENERATED.read_bytes()
    chunks = [data[start : start + size] for start in range(0, len(data), size)]
    assert pieces_of(*chunks) == pieces_of(data)


@pytest.mark.parametrize(("cut", "jobs", "status"), [(4, "0123", 0), (2, "023", 1), (90, "023", 1)])
def test_a_cut_record_does_not_swallow_the_next(parse, cut, jobs, status):
    done = parse(record(0) + record(1)[:-cut] + record(2) + record(3))
    assert ("".join(job["job"] for job in parse_lines(done.out)), done.status) == (jobs, status)


@pytest.mark.parametrize("command", ["./run", 'echo "a"\n\nb'], ids=["line", "lines"])
@pytest.mark.parametrize(
    "after", ["", "\n", "\0", "\0" * 4096], ids=["nothing", "newline", "nul", "hole"]
)
def test_a_record_cut_anywhere_is_whole_or_reported_and_the_next_is_read(command, after):
    text = record(2, command=command)
    swap = text.index("4096")
    for cut in range(1, len(text)):
        if after == "\n" and swap < cut < swap + 4:
            continue  # a whole line, with a smaller number
        jobs, errors = jobs_and_errors(record(1) + text[:cut] + after + record(3))
        assert jobs == [job(1), job(2), job(3)] or (jobs == [job(1), job(3)] and errors), cut


def test_a_number_that_the_files_end_may_have_cut_short_is_not_believed():
    text = record().partition("4096")[0] + "40"
    assert jobs_and_errors(text) == ([], ["the record ends before its maxRSwap"])


@pytest.mark.parametrize("command", ["./run", "a\n./run"], ids=["line", "lines"])
def test_a_hole_does_not_join_the_start_of_one_job_to_the_end_of_another(command):
    head = record(1, command=command).partition("./run")[0]
    tail = record(2, memory=7).partition("./run")[2]
    jobs, errors = jobs_and_errors(head + "\0" * 512 + tail + record(3))
    assert jobs == [job(3)]
    assert "never closed" in errors[0]


def test_a_hole_after_the_fields_that_are_read_is_reported_too():
    jobs, errors = jobs_and_errors(record(1)[:-4] + "\0" * 512 + record(2)[-4:] + record(3))
    assert (jobs, len(errors)) == ([job(1), job(3)], 1)


@pytest.mark.parametrize("filler", ["\0", "x"], ids=["hole", "text"])
@pytest.mark.parametrize("beyond", [-300, 1, 65536 - 30, 65536 + 30, MAX_RECORD_BYTES + 131_050])
def test_a_record_is_found_at_the_end_of_a_line_that_is_over_the_limit(filler, beyond):
    jobs, errors = jobs_and_errors(filler * (MAX_RECORD_BYTES + beyond) + record(1) + record(2))
    assert (jobs, len(errors)) == ([job(1), job(2)], 1)


def test_the_limit_is_on_a_record_and_not_on_its_line():
    long = [record(number, command="x" * (MAX_RECORD_BYTES - 300))[:-1] for number in (1, 2, 3)]
    assert jobs_and_errors("".join(long)) == ([job(1), job(2), job(3)], [])


def test_a_record_that_is_commented_out_stays_out():
    assert jobs_and_errors(f"\ufeff# {record(1)} #{record(2)}{record(3)}") == ([job(3)], [])


DAMAGE = st.sampled_from(["\0" * 40, "\n", '"', "#"]) | st.integers(1, 250).map(
    lambda cut: record(9)[:cut]
)


@given(st.lists(st.just(record()) | DAMAGE), st.integers(1, 600))
def test_reading_on_from_any_checkpoint_gives_the_same_pieces(parts, stop):
    data = "".join(parts).encode()
    first = Framer()
    pieces = first.feed(data[:stop])
    second = Framer(first.offset, first.line)
    pieces += second.feed(data[first.offset :]) + second.finish()
    assert (pieces, second.offset) == (pieces_of(data), len(data))
