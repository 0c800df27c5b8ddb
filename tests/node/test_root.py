import os

import pytest

from agent.errors import MissingError, SourceError
from agent.node.root import Root


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    (tmp_path / "root-beside").mkdir()
    (tmp_path / "root-beside/secret").write_text("of the host")
    return Root(str(tmp_path / "root"))


@pytest.mark.parametrize("target", ["../root-beside", "{outside}"])
def test_a_link_that_leads_out_is_refused(root, tmp_path, target):
    os.symlink(target.format(outside=tmp_path / "root-beside"), root.full("out"))
    for use in (
        lambda: root.read("out/secret", str),
        lambda: root.names("out"),
        lambda: root.identity("out"),
    ):
        with pytest.raises(SourceError, match="a link leads out of the root"):
            use()


def test_a_link_inside_is_followed(root, tmp_path):
    (tmp_path / "root/file").write_bytes(b"\xef\xbb\xbftext")
    os.symlink("file", root.full("link"))
    assert root.read("link", str) == "text"


def test_a_fifo_is_refused_without_blocking(root):
    os.mkfifo(root.full("fifo"))
    with pytest.raises(SourceError, match="fifo: not a regular file"):
        root.read("fifo", str)


def test_a_device_is_refused():
    with pytest.raises(SourceError, match="zero: not a regular file"):
        Root("/dev").read("zero", str)


def test_a_huge_file_is_refused(root):
    with open(root.full("huge"), "wb") as file:
        file.truncate(2**36)
    with pytest.raises(SourceError, match="larger than the limit of 1 MiB"):
        root.read("huge", str)


def test_a_missing_file_is_told_from_a_broken_one(root, tmp_path):
    (tmp_path / "root/file").write_text("x")
    with pytest.raises(MissingError):
        root.read("file/below", str)
    assert root.optional("absent", int) is None
    with pytest.raises(SourceError, match="root/file: invalid literal"):
        root.optional("file", int)


def test_a_directory_made_again_has_another_identity(root):
    os.mkdir(root.full("job"))
    first = root.identity("job")
    os.mkdir(root.full("job/step"))
    assert root.identity("job") == first
    os.rmdir(root.full("job/step"))
    os.rmdir(root.full("job"))
    assert root.identity("job") is None
    os.mkdir(root.full("job"))
    assert root.identity("job") not in (first, None)
