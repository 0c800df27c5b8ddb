import subprocess
import sys

import pytest

from tests.support.running import ENV
from tests.support.skips import NEEDS_ROOT

IN_A_TEST = "import pytest\ndef test(): pytest.skip({!r})"
BY_A_MARK = "import pytest\n@pytest.mark.skip({!r})\ndef test(): pass"
AT_IMPORT = "import pytest\npytest.skip({!r}, allow_module_level=True)"


@pytest.mark.parametrize(
    "source", [IN_A_TEST, BY_A_MARK, AT_IMPORT], ids=["test", "mark", "import"]
)
def test_in_ci_only_the_lack_of_a_privilege_excuses_a_skip(save, source):
    def is_excused(reason, **env):
        file = save("test_it.py", source.format(reason))
        argv = [sys.executable, "-B", "-m", "pytest", "-p", "tests.support.skips", file]
        env |= {name: value for name, value in ENV.items() if name != "CI"}
        output = subprocess.run(argv, cwd=file.parent, env=env, capture_output=True).stdout
        return b" 1 skipped in " in output

    assert is_excused("no data")
    assert is_excused(NEEDS_ROOT, CI="true")
    assert not is_excused("no data", CI="true")
