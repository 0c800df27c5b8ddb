"""A pytest plugin. CI installs every program and has ../shared, so there a skip is a failure."""

import os
import shutil

import pytest

# No installation can give a machine these.
NEEDS_ROOT = "needs root"
NEEDS_USER_NAMESPACE = "needs a user namespace"

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason=NEEDS_ROOT)


def needs(*programs):
    missing = [name for name in programs if not shutil.which(name)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _judged((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _judged((yield))


def _judged(report):
    if report.skipped and "CI" in os.environ:
        reason = str(report.longrepr[-1]).removeprefix("Skipped: ")
        if reason not in (NEEDS_ROOT, NEEDS_USER_NAMESPACE):
            report.outcome, report.longrepr = "failed", f"CI may not skip this test: {reason}"
    return report
