import os

from tests.support import hwloc
from tests.support.running import on_terminal, plain
from tests.support.shared import GPU_NODE, PROJECT


def drawing(*arguments):
    return plain(on_terminal("topology", "--config", os.devnull, *arguments))


def test_the_manual_shows_the_real_drawing():
    drawn = drawing("--root", GPU_NODE)
    assert max(map(len, drawn.splitlines())) <= 80
    trimmed = "\n".join(map(str.rstrip, drawn.splitlines()))
    assert trimmed in (PROJECT / "docs/hardware.md").read_text()


def test_a_gpu_is_drawn_in_its_socket_or_else_listed_below(tmp_path):
    on_no_node = f"{hwloc.pci('0000:99:00.0')}</object>\n</topology>"
    xml = hwloc.document(hwloc.pci()).replace("</object>\n</topology>", on_no_node)
    (tmp_path / "node").write_text(xml)
    lines = drawing(tmp_path / "node").splitlines()
    (placed,) = (line for line in lines if "0000:17:00.0" in line)
    heading = next(line for line in lines if "Socket 1" in line)
    assert placed.index("0000:17:00.0") > heading.index("Socket 1")
    assert lines[-1].startswith("0000:99:00.0")
