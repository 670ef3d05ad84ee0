"""Mails a crontab line's output through `sendmail`, as cron does."""

import getpass
import logging
import socket
import subprocess
from contextlib import suppress
from email.message import EmailMessage

from zenzip import _core, _logs
from zenzip._declaring.command import Mail
from zenzip._declaring.crontab.table import find_sendmail

_PATIENCE = 30


def send(mail: Mail, attempt: _core.Attempt, output: str) -> None:
    """A failure is logged, and does not fail the run."""
    try:
        if program := find_sendmail():
            sender = ["-f", mail.sender] if mail.sender else []
            subprocess.run(
                [program, "-i", "-t", *sender],
                input=bytes(_compose(mail, attempt.schedule, output)),
                capture_output=True,
                timeout=_PATIENCE,
                check=True,
            )
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        said = (getattr(error, "stderr", None) or b"").decode(errors="replace").strip()[-500:]
        subject = _logs.subject_of(attempt)
        _logs.write(logging.ERROR, f"{subject} could not mail its output: {said or error}")


def _compose(mail: Mail, name: str, output: str) -> EmailMessage:
    """The subject has the job's name where cron puts the command, which may hold a password."""
    user = "cron"
    with suppress(KeyError, OSError):
        user = getpass.getuser()
    message = EmailMessage()
    message["From"] = mail.sender or user
    message["To"] = mail.to
    message["Subject"] = f"Cron <{user}@{socket.gethostname()}> {name}"
    message["Auto-Submitted"] = "auto-generated"
    message.set_content(output)
    return message
