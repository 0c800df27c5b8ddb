import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from agent.daemon.output import destination
from agent.daemon.output.destination import Destination


def line_of(size):
    return b"x" * (size - 1) + b"\n"


def waiting_in(reader):
    data = b""
    with suppress(BlockingIOError):
        while more := os.read(reader, 2**20):
            data += more
    return data


@pytest.fixture(params=["pipe", "socket", "fifo"])
def channel(request, monkeypatch, tmp_path):
    """A destination, and the end from which to read it."""
    path = None
    if request.param == "fifo":
        os.mkfifo(path := str(tmp_path / "fifo"))
        ends = [os.open(path, os.O_RDONLY | os.O_NONBLOCK)]
    else:
        ends = os.pipe() if request.param == "pipe" else [s.detach() for s in socket.socketpair()]
        monkeypatch.setattr(destination, "STDOUT", ends[1])
    os.set_blocking(ends[0], False)
    output = Destination(path)
    with open(ends[0], "rb") as reader:
        yield output, reader
    output.close()
    for end in ends[1:]:
        os.close(end)


@pytest.mark.parametrize("size", [700, 4096, 4097, 50_000, 70_000, 208 * 1024])
def test_a_stalled_reader_is_left_whole_lines_and_then_gets_more(channel, size):
    output, reader = channel
    lines = [line_of(size)] * 10
    for _ in range(2):
        count = output.write([b"short\n"])
        assert (count, waiting_in(reader.fileno())) == (1, b"short\n")
        count = sum(iter(lambda: output.write(lines), 0))
        assert count > 0
        assert waiting_in(reader.fileno()) == lines[0] * count


def test_a_long_line_waits_until_the_reader_has_caught_up(channel):
    output, reader = channel
    assert [output.write([line_of(size)]) for size in (10, 65_536)] == [1, 0]
    assert waiting_in(reader.fileno()) == line_of(10)


def test_a_line_too_long_for_the_kernels_buffer_counts_only_when_all_is_written(channel):
    output, reader = channel
    line, received = line_of(20 * 2**20), bytearray()
    with ThreadPoolExecutor() as pool:
        writing = pool.submit(output.write, [line])
        while not writing.done():
            received += waiting_in(reader.fileno())
    assert writing.result() == 1
    assert received + waiting_in(reader.fileno()) == line


def test_a_reader_that_leaves_without_catching_up_is_an_error(channel):
    output, reader = channel
    output.write([line_of(10)])
    reader.close()
    with pytest.raises(ConnectionError):
        output.write([line_of(50_000)])


def test_a_line_that_cannot_be_taken_back_is_completed_when_there_is_room(tmp_path, monkeypatch):
    def write_what_fits(descriptor, data):
        if not (free := capacity - log.stat().st_size):
            raise OSError("no space")
        return write(descriptor, data[:free])

    def refuse(*_):
        raise PermissionError

    log, write, capacity = tmp_path / "log", os.write, 8
    output, lines = Destination(str(log)), [b"first\n", b"second\n", b"third\n"]
    with monkeypatch.context() as append_only:
        append_only.setattr(os, "write", write_what_fits)
        append_only.setattr(os, "ftruncate", refuse)
        assert output.write(lines) == 1
        with pytest.raises(OSError, match="no space"):
            output.write(lines[1:])
        capacity = 100
        assert [output.write(lines[1:]), output.write(lines[2:])] == [1, 1]
    output.close()
    assert log.read_bytes() == b"".join(lines)


def test_half_a_line_from_a_crash_is_ended_in_standard_output_too(save, monkeypatch):
    log = save("log", "half")
    with log.open("ab") as appended:
        monkeypatch.setattr(destination, "STDOUT", appended.fileno())
        output = Destination(None)
        while not output.write([b"whole\n"]):
            pass
    assert log.read_text() == "half\nwhole\n"
