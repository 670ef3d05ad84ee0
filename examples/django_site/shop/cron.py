import logging

from django.contrib.auth.models import User
from django.contrib.sessions.models import Session
from django.utils import timezone

import zenzip


def clear_sessions() -> None:
    Session.objects.filter(expire_date__lt=timezone.now()).delete()


async def count_sessions() -> None:
    print(await Session.objects.acount(), "sessions", flush=True)


# Upkeep, which is retried until it works.
cron = {
    "clear-sessions": {"every": "day", "at": "04:00", "run": clear_sessions},
    "count-sessions": {"every": "10m", "run": count_sessions},
}


def send_digest(tick: zenzip.Tick) -> None:
    logging.getLogger("shop").warning("sending the digest of user %s", tick.args["user"])
    user = User.objects.get(pk=tick.args["user"])
    user.email_user(f"Your digest for {tick.scheduled_at:%A}", "Nothing new today.")


def send_newsletter() -> None:
    for user in User.objects.exclude(email=""):
        user.email_user("Our newsletter", "Still nothing new.")


def setup(app: zenzip.App) -> None:
    app.handler("digest", send_digest)
    # It must not go out twice, so it is neither retried nor run again after a crash.
    app.schedule("newsletter", "0 9 1 * *", send_newsletter, recoveries=0)
