import json
import pickle
import random
from datetime import UTC, datetime, timedelta
from importlib.resources import files
from itertools import islice, pairwise
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from cronsim import CronSim

from support import at
from zenzip import Cron, InvalidScheduleError

ZONES = sorted(set(files("tzdata").joinpath("zones").read_text().split()) - {"EST", "MST"})


def vectors(name):
    lines = (Path(__file__).parents[1] / "vectors" / name).read_text(encoding="utf-8").splitlines()
    return [json.loads(line) for line in lines]


def in_utc(fires, count):
    return [fire.astimezone(UTC) for fire in islice(fires, count)]


@pytest.mark.parametrize("row", vectors("next-fire.jsonl"), ids=lambda row: row["cron"].strip())
def test_next_fires(row):
    cron = Cron(row["cron"], row["timezone"])
    expected = [at(fire) for fire in row["fires"]]
    assert in_utc(cron.iter(at(row["after"])), 6) == expected
    assert cron.next(at(row["after"])).tzinfo.key == row["timezone"]
    assert in_utc(Cron(cron.expression, cron.timezone).iter(at(row["after"])), 6) == expected


# For each refused expression, words that convey its cause.
CAUSES = {
    "61 * * * *": "minute 61 is out of range",
    "0 24 * * *": "hour 24 is out of range",
    "0 0 0 * *": "day of month 0 is out of range",
    "0 0 * 13 *": "month 13 is out of range",
    "0 0 * * 8": "weekday 8 is out of range",
    "0 0 30 2 *": "never fires",
    "0 0 31 4,6 *": "never fires",
    "": "empty",
    "* * * *": "4 fields",
    "0 0 0 1 1 * 2030": "once, start or end",
    "*/0 * * * *": "zero step",
    "*/90 * * * *": "hourly, not every 90 minutes; use every='90m'",
    "0 */36 * * *": "daily, not every 36 hours; use every='36h'",
    "MON * * * *": "weekday name and does not belong in the minute field",
    "0 0 * MON *": "weekday name and does not belong in the month field",
    ", * * * *": "empty list",
    "0 0 * * MON#6": "sixth",
    "0 0 12 ? * 6": "Quartz reads 6 as Friday",
    "0 12 * * ? *": "ends in a year",
    "@reboot": "not a time",
    "@every 5m": "every='5m'",
    "30s": "every='30s'",
    "H/15 * * * *": "jitter",
    "CRON_TZ=Asia/Tokyo 0 6 * * *": "timezone='Asia/Tokyo'",
    "0 9 * * * /usr/bin/backup": "crontab line",
    "0 9 * * MON\N{EN DASH}FRI": "en dash",
}


@pytest.mark.parametrize("row", vectors("refused.jsonl"), ids=lambda row: row["cause"])
def test_refused(row):
    with pytest.raises(InvalidScheduleError) as refusal:
        Cron(row["cron"])
    assert CAUSES[row["cron"]] in str(refusal.value)
    assert row["cron"] in str(refusal.value)


@pytest.mark.parametrize(
    "spellings",
    [
        ["0 9 * * MON-FRI", "00 09 ? * mon - fri", "0 0 9 * * 1,2, 3,4,5", "0 9 * 1-12 Monday-Fri"],
        ["@weekly", "0 0 * * 7", "0 0 * * sunday"],
        ["*/15 * * * *", "0/15 * * * *", "0,15,30,45 * * * *", "0-59/15 */1 * * *"],
        ["0 9 */10 * MON", "0 9 1,11,21,31 * +MON"],
        ["0 0 * * *", "0 0 1-31 * MON", "0 0 * * 0-7", "@MIDNIGHT"],
        ["0 0 * * 5L", "0 0 * * FRI#L", "0 0 * * fril"],
    ],
)
def test_spellings_share_one_canonical_form(spellings):
    assert len({Cron(spelling) for spelling in spellings}) == 1


def test_what_differs_at_a_clock_change_is_not_the_same_expression():
    assert Cron("0 */2 * * *") != Cron("0 0-23/2 * * *")


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("0 8 * * MON-FRI", "At 08:00 on Monday to Friday"),
        ("30 2,14 * * *", "At 02:30 and 14:30 every day"),
        ("* * * * *", "Every minute"),
        ("*/10 * * * * *", "Every 10 seconds"),
        ("@hourly", "Every hour"),
        ("0 */2 * * *", "Every 2 hours"),
        ("45 */2 * * *", "At minute 45, every 2 hours"),
        ("5 * * * *", "At minute 5, every hour"),
        ("*/15 9-17 * * 6", "Every 15 minutes, from 09:00 to 17:59 on Saturday"),
        ("*/25 * * * *", "At minutes 0, 25 and 50, every hour"),
        ("0 0 L 2 *", "At 00:00 on the last day of the month, in February"),
        ("0 0 * * MON#2", "At 00:00 on the 2nd Monday of the month"),
        ("0 9 13 * FRI", "At 09:00 on the 13th of the month, and on Friday"),
        ("0 9 13 * +FRI", "At 09:00 on the 13th of the month, if it is Friday"),
    ],
)
def test_describe(expression, words):
    assert Cron(expression).describe() == words


def test_results_show_current_rules_and_survive_pickling():
    fire = Cron("0 9 * * *", "america/vancouver").next(at("2027-01-01T12:00"))
    assert fire.isoformat() == "2027-01-01T09:00:00-07:00"
    assert pickle.loads(pickle.dumps(fire)).isoformat() == fire.isoformat()


def test_an_unchanged_zone_gives_the_ordinary_zoneinfo():
    berlin = ZoneInfo("Europe/Berlin")
    assert Cron("@daily", berlin).next().tzinfo is berlin


def test_both_passes_of_a_repeated_hour_are_told_apart():
    fires = Cron("30 * * * *", "Europe/Berlin").iter(at("2027-10-31T00:00"))
    assert [(fire.hour, fire.fold) for fire in islice(fires, 3)] == [(2, 0), (2, 1), (3, 0)]


def test_next_defaults_to_now():
    before = datetime.now(UTC)
    assert before < Cron("* * * * * *").next() <= datetime.now(UTC) + timedelta(seconds=1)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Cron("@daily").next(datetime(2027, 1, 1)), "naive"),
        (lambda: Cron("@daily", "Europe/Berln"), "did you mean 'Europe/Berlin'"),
        (lambda: Cron("@daily", "tokyo"), "did you mean 'Asia/Tokyo'"),
        (lambda: Cron("@daily", "../../etc/passwd"), "no such time zone"),
        (lambda: Cron("1," * 500 + "1 * * * *"), "1,000 characters"),
        (lambda: Cron("* 2 * 3 SUN#L", "Europe/Berlin"), "never fires in Europe/Berlin"),
        (lambda: Cron(None), "must be a string"),
        (lambda: Cron("@yearly").next(at("9999-06-01")), "does not fire again"),
    ],
)
def test_bad_input(call, cause):
    with pytest.raises(InvalidScheduleError, match=cause):
        call()


def random_expression(rng):
    def field(low, high, stars):
        first, last = sorted(rng.sample(range(low, high + 1), 2))
        step = rng.randint(2, high // 2 + 1)
        forms = [f"*/{step}", f"{first}", f"{first},{last}", f"{first}-{last}"]
        return rng.choice(["*"] * stars + forms + [f"{first}-{last + (first == last)}/2"])

    hour = rng.choice([field(0, 23, 1), field(0, 3, 1)])
    return " ".join([field(0, 59, 0), hour, field(1, 28, 25), field(1, 12, 40), field(0, 6, 20)])


def clock_changes(zone, year):
    days = [datetime(year, 1, 1, tzinfo=UTC) + timedelta(days=day) for day in range(366)]
    offset = lambda day: day.astimezone(zone).utcoffset()  # noqa: E731
    return [day for day, following in pairwise(days) if offset(day) != offset(following)]


def cases(name):
    """Random expressions, started shortly before the zone's clock changes if it has any."""
    rng = random.Random(name)
    zone = Cron("@daily", name).next().tzinfo
    year = rng.randint(2026, 2045)
    for day in clock_changes(zone, year) or [datetime(year, rng.randint(1, 12), 1, tzinfo=UTC)]:
        for _ in range(4):
            yield (
                random_expression(rng),
                day + timedelta(seconds=rng.randint(-20_000, 20_000)),
                zone,
            )


def test_fires_increase_and_follow_from_one_another_in_every_zone():
    for name in ZONES:
        for expression, start, _ in cases(name):
            cron = Cron(expression, name)
            fires = [start, *in_utc(cron.iter(start), 25)]
            for earlier, later in pairwise(fires):
                assert earlier < later and later.microsecond == 0, (expression, name, earlier)
                midway = earlier + (later - earlier) / 2
                assert cron.next(midway).astimezone(UTC) == later, (expression, name, midway)


def test_agrees_with_cronsim_in_every_zone():
    """cronsim is wrong at changes of less than an hour, or off the hour, and in a second pass."""
    compared = 0
    for name in set(ZONES) - {"Australia/Lord_Howe", "Australia/LHI", "Pacific/Chatham", "NZ-CHAT"}:
        for expression, start, zone in cases(name):
            if not start.astimezone(zone).fold:
                theirs = in_utc(CronSim(expression, start.astimezone(zone)), 25)
                assert in_utc(Cron(expression, name).iter(start), 25) == theirs, (expression, name)
                compared += 1
    assert compared > 2_500
