"""Hands a mail to this machine's own programs. A job's owner chooses its subject and recipient."""

import os
import re
import shutil
import subprocess
from email.message import EmailMessage
from email.policy import default
from email.utils import getaddresses

from agent.errors import SourceError, UsageError, cause, printable, quoted

TIMEOUT_SECONDS = 15
MAX_RECIPIENTS = 50
MAX_SUBJECT = 900

_PATH = "/usr/sbin:/usr/bin:/bin"  # Slurm sets none
# To `mail` and `sendmail`, a dash begins an option, a bar a command, and a slash a file.
_ADDRESS = re.compile(r"\w[\w.+%=~'-]{0,63}(@[\w.-]{1,253})?")


def parse_recipients(text: str) -> list[str]:
    """Of ``alice`` or ``a@example.org,b@example.org``. Raises `UsageError`."""
    found = [to for _, to in getaddresses([text])] if "<" in text else re.findall(r"[^,; ]+", text)
    is_safe = text.isprintable() and all(map(_ADDRESS.fullmatch, found))
    if not (is_safe and 0 < len(found) <= MAX_RECIPIENTS):
        expected = f"up to {MAX_RECIPIENTS} addresses or users"
        raise UsageError(f"no mail was sent: expected {expected}, found {quoted(text)}")
    return found


def by_sendmail(subject: str, recipients: list[str], body: str) -> None:
    """Raises `SourceError`. Some kinds of `mail` would run a line of the body that has a tilde."""
    message = EmailMessage(default.clone(max_line_length=998))
    # A header's value is decoded as it is set, and could then hold a line break.
    message["Subject"] = _one_line(subject).replace("=?", "= ?")
    message["To"], message["Auto-Submitted"] = ", ".join(recipients), "auto-generated"
    message.set_content(body)
    _run("sendmail", ["-i", *recipients], bytes(message))


def by_mail(subject: str, recipients: list[str]) -> None:
    """As Slurm itself would. Raises `SourceError`."""
    _run("mail", ["-s", _one_line(subject), *recipients], b"")


def _one_line(subject: str) -> str:
    return printable(subject)[:MAX_SUBJECT]


def _run(name: str, arguments: list[str], text: bytes) -> None:
    path = os.pathsep.join(filter(None, (os.environ.get("PATH"), _PATH)))
    if not (program := shutil.which(name, path=path)):
        raise SourceError(f"there is no {name} in {path}")
    try:
        done = subprocess.run([program, *arguments], input=text, timeout=TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        raise SourceError(f"{program} did not finish in {TIMEOUT_SECONDS} s") from None
    except OSError as error:
        raise SourceError(f"cannot run {program}: {cause(error)}") from None
    if done.returncode:
        raise SourceError(f"{program} ended with status {done.returncode}")
