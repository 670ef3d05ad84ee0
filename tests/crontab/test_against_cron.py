"""One file, run by Debian's cron and by zenzip. cron gets a private /etc and a false clock."""

import os
import random
import shutil
import sys
from datetime import timedelta

import psutil
import pytest

from support import at, eventually
from zenzip import App
from zenzip.testing import Clock

CRON = shutil.which("debian-cron")
pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or os.geteuid() != 0 or not (CRON and shutil.which("faketime")),
    reason="it needs root, faketime, and Debian's cron under the name debian-cron",
)

SANDBOX = """
for folder in /run /var/spool /dev/shm; do mount -t tmpfs none $folder || exit; done
mkdir -p /var/spool/cron/crontabs /run/upper /run/work
mount -t overlay none -o lowerdir=/etc,upperdir=/run/upper,workdir=/run/work /etc || exit
rm -rf /etc/cron.d /etc/localtime /etc/timezone /etc/crontab
for kind in auth account session; do echo $kind required pam_permit.so; done > /etc/pam.d/cron
install -m 644 tab /etc/crontab
TZ=UTC exec faketime -f "@$2" "$1" -f
"""

COMMANDS = r"""
A = "x y"
B='$A'
C=a # b
D=""
* * * * * root printf '<\%s>' "$A" "$B" "$C" "$D" "$PWD" "$SHELL" "$LOGNAME" > OUT/env
* * * * * root printf '<\%s>' 'a\\b' 'c\d' 'e\\\%f' > OUT/escapes # no comment
* * * * * root cat > OUT/input%a\%b%c\\d\e%%f\\%g
* * * * * root cat > OUT/no-input%
"""


def random_field(rng, low, high, present):
    def item():
        first, last = rng.randint(low, high), rng.randint(max(low, 1), high)
        step = rng.choice([2, 3, 5, 7, 90, 100])
        return rng.choice(
            [present, f"{first}-{last}", f"{first}-{last}/{step}", f"*/{step}", first]
        )

    return "*" if rng.random() < 0.45 else ",".join(str(item()) for _ in range(rng.randint(1, 3)))


@pytest.mark.parametrize("minute", ["2027-01-03T09:00", "2027-03-01T00:30", "2028-02-29T23:45"])
def test_the_same_lines_run_with_the_same_effects(launch, tmp_path, minute):
    rng, now = random.Random(minute), at(minute)
    fields = [(0, 59, now.minute), (0, 23, now.hour), (1, 31, now.day), (1, 12, now.month)]
    fields.append((0, 7, now.isoweekday() % 7))
    times = [" ".join(random_field(rng, *field) for field in fields) for _ in range(400)]
    text = COMMANDS + "".join(f"{time} root : > OUT/{n}\n" for n, time in enumerate(times))
    before = now - timedelta(seconds=3)

    def prepare(name):
        (tmp_path / name).mkdir()
        (tmp_path / "tab").write_text(text.replace("OUT", str(tmp_path / name)))
        return lambda: {file.name: file.read_text() for file in (tmp_path / name).iterdir()}

    ours, clock = prepare("ours"), Clock(before)
    with App(":memory:", timezone="UTC", clock=clock) as app:
        app.include_crontab(tmp_path / "tab", system=True)
        clock.advance(30)
    assert 30 < len(ours()) < 370

    theirs = prepare("theirs")
    namespace = ["unshare", "--mount", "--pid", "--fork", "--kill-child"]
    program = launch.command([*namespace, "sh", "-c", SANDBOX, "-", CRON, f"{before:%F %T}"])
    eventually(lambda: theirs().items() >= ours().items(), within=60)
    eventually(lambda: len(psutil.Process(program.pid).children(recursive=True)) <= 2)
    assert theirs() == ours()
