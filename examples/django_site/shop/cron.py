from django.contrib.sessions.models import Session
from django.utils import timezone


def clear_sessions() -> None:
    Session.objects.filter(expire_date__lt=timezone.now()).delete()


async def count_sessions() -> None:
    print(await Session.objects.acount(), "sessions", flush=True)


cron = {
    "clear-sessions": {"every": "day", "at": {"hour": 4}, "run": clear_sessions},
    "count-sessions": {"every": "10m", "run": count_sessions},
}
