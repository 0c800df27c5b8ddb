import pytest

from tests.support.lsf import Log


@pytest.fixture
def log(tmp_path):
    return Log(tmp_path)


@pytest.fixture
def parse(cli, save):
    return lambda content, *flags: cli("lsf", "parse", save("acct", content), *flags)
