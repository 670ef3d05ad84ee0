"""A module that declares its jobs as plain data. It does not import zenzip."""


def cleanup() -> None:
    print("removing abandoned carts")


def sync() -> None:
    print("fetching stock levels")


cron = {
    "cleanup": {"every": "day", "at": {"hour": 3}, "jitter": 2 * 60 * 60, "run": cleanup},
    "sync": {"every": 15 * 60, "timeout": 2 * 60, "run": sync},
}
