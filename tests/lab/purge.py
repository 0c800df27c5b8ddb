"""The last check in the lab: removing the deb, and then purging it."""

from pathlib import Path

import guest
from guest import sh

HISTORY = Path("/var/lib/node-agent/history.db")


def test_a_removal_keeps_the_config_and_the_history_and_a_purge_leaves_nothing():
    sh("dpkg --remove node-agent")
    assert sh("systemctl is-active node-agent", check=False) == "inactive"
    assert (guest.CONFIG.exists(), HISTORY.exists()) == (True, True)
    sh("dpkg --purge node-agent")
    places = "/etc /usr /run /var/lib /var/log -path /run/lab -prune -o"
    assert sh(f"find {places} -name '*node-agent*' -not -path '/run/systemd/*' -print") == ""
