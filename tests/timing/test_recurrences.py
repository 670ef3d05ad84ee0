import random
from datetime import UTC, datetime, time, timedelta
from itertools import islice
from zoneinfo import ZoneInfo

import pytest
from dateutil.rrule import rrulestr

from support import at, states
from support.cli import printed
from zenzip import App, InvalidScheduleError
from zenzip.testing import Clock

BERLIN = ZoneInfo("Europe/Berlin")


def fires(options, count=4, now="2027-01-01T00:00"):
    with App(":memory:", clock=Clock(at(now))) as app:
        app.schedule("x", options, print)
        return [fire.isoformat()[:16] for fire in app.upcoming("x", count)]


def description(options):
    app = App(":memory:")
    app.schedule("x", options, print)
    return app.check()[0].description


def test_every_other_tuesday_keeps_its_time_over_a_clock_change():
    first = datetime(2027, 3, 16, 9, tzinfo=BERLIN)
    rule = "FREQ=WEEKLY;INTERVAL=2;BYDAY=TU;BYHOUR=9;BYMINUTE=0"
    steps = {"every": "week", "step": 2, "at": {"weekday": "tuesday", "hour": 9}}
    expected = ["2027-03-16T09:00", "2027-03-30T09:00", "2027-04-13T09:00"]
    for options in ({"rrule": rule}, {"rrule": [f"RRULE:{rule}"]}, steps):
        assert fires({**options, "start": first}, 3) == expected
        assert description({**options, "start": first}) == "Every 2 weeks on Tuesday at 09:00"
    assert fires({**steps, "start": at("2027-03-10")}, 3) == expected


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"every": "month", "at": {"day": -1, "hour": 18}}, ["01-31T18:00", "02-28T18:00"]),
        ({"every": "month", "at": {"day": -2}}, ["01-30T00:00", "02-27T00:00"]),
        ({"every": "month", "step": 3, "at": "09:30"}, ["01-01T09:30", "04-01T09:30"]),
        ({"every": "day", "at": "9:30 pm"}, ["01-01T21:30", "01-02T21:30"]),
        ({"every": "day", "at": time(0, 15)}, ["01-01T00:15", "01-02T00:15"]),
        ({"every": "week", "at": "Friday 17:00"}, ["01-01T17:00", "01-08T17:00"]),
        ({"every": "hour", "step": 6, "at": ":15"}, ["01-01T00:15", "01-01T06:15"]),
    ],
)
def test_periods(options, expected):
    assert [fire[5:] for fire in fires(options, 2)] == expected


EVENT = """\
BEGIN:VCALENDAR\r
BEGIN:VTIMEZONE\r
BEGIN:DAYLIGHT\r
DTSTART:19700329T020000\r
RRULE:FREQ=YEARLY;BYMONTH=3;BYDAY=-1SU\r
END:DAYLIGHT\r
END:VTIMEZONE\r
BEGIN:VEVENT\r
SUMMARY:Stand-up\r
DTSTART;TZID="Europe/Berlin":20270105T090000\r
RRULE:FREQ=WEEKLY;COU\r
 NT=4\r
EXDATE:20270112T080000Z\r
EXDATE;VALUE=DATE:20270119\r
RDATE;TZID=America/New_York:20270120T090000\r
END:VEVENT\r
END:VCALENDAR\r
"""


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (EVENT, ["01-05T09:00", "01-20T15:00", "01-26T09:00"]),
        (
            "DTSTART:20270105T090000Z RRULE:FREQ=DAILY;UNTIL=20270106",
            ["01-05T09:00", "01-06T09:00"],
        ),
        ("freq=daily;count=1;dtstart=20270105T090000Z;", ["01-05T09:00"]),
        (
            "\n    DTSTART:20270131T090000\n    RRULE:FREQ=MONTHLY;COUNT=2\n",
            ["01-31T09:00", "03-31T09:00"],
        ),
        (
            "DTSTART;TZID=Europe/Berlin:20270327T023000\nRRULE:FREQ=DAILY;UNTIL=20270329T003000Z",
            ["03-27T02:30", "03-28T03:00", "03-29T02:30"],
        ),
        (
            "DTSTART;TZID=Europe/Berlin:20271031T013000\nRRULE:FREQ=HOURLY;COUNT=3",
            ["10-31T01:30", "10-31T02:30", "10-31T03:30"],
        ),
    ],
)
def test_rules_as_files_and_widgets_write_them(text, expected):
    assert [fire[5:] for fire in fires({"rrule": text}, 9)] == expected


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"rrule": "FREQ=SECONDLY;BYMONTH=2;BYMONTHDAY=30"}, "never fires"),
        ({"rrule": "FREQ=YEARLY;BYMONTH=2;BYMONTHDAY=30"}, "never fires"),
        ({"rrule": "FREQ=SECONDLY;INTERVAL=2;BYSECOND=1"}, "never fires"),
        ({"rrule": "FREQ=MONTHLY;BYDAY=MO;BYSETPOS=6"}, "never fires"),
        ({"rrule": "FREQ=DAILY;COUNT=3"}, "give start"),
        ({"rrule": "FREQ=WEEKLY"}, "takes its day from its start"),
        ({"rrule": "FREQ=DAILY;BYHUOR=9"}, "did you mean 'BYHOUR'"),
        ({"rrule": "FREQ=DAILY;BYMONTHDAY=0"}, "use 1 to 31"),
        ({"rrule": "FREQ=WEEKLY;BYDAY=2TU"}, "goes with FREQ=MONTHLY"),
        ({"rrule": "DTSTART;TZID=W. Europe:20270105T090000\nRRULE:FREQ=DAILY"}, "with timezone"),
        ({"rrule": EVENT, "timezone": "Japan"}, "keep one"),
        ({"cron": "FREQ=DAILY"}, "'rrule'"),
        ({"every": "month", "at": {"day": 31}}, "-1 for the last"),
        ({"every": "month", "at": {"weekday": "mon"}}, "does not fit"),
        ({"every": "day", "at": time(9, tzinfo=BERLIN)}, "its zone as timezone"),
        ({"every": "day", "at": "930"}, "such as '09:30'"),
        ({"every": "2h", "step": 2}, "it goes with every="),
    ],
)
def test_refused(options, cause):
    with pytest.raises(InvalidScheduleError, match=cause):
        description(options)


def random_rule(rng):
    """It keeps to what python-dateutil reads as RFC 5545 does, and can work out quickly."""

    def some(values, most=3):
        return ",".join(map(str, rng.sample(list(values), rng.randint(1, most))))

    days = ["MO", "TU", "WE", "TH", "FR", "SA", "SU"]
    frequency = rng.choice(["YEARLY", "MONTHLY", "WEEKLY", "DAILY", "HOURLY", "MINUTELY"])
    start = datetime(2027, 1, 1) + timedelta(seconds=rng.randrange(1, 400 * 86_400))
    parts = {"FREQ": frequency, "INTERVAL": rng.choice([1, 1, 11, 13]), "WKST": rng.choice(days)}
    choices = [{}, {"BYDAY": some(days, 5)}, {"BYMONTHDAY": some([*range(1, 29), -1, -7])}]
    if frequency in ("YEARLY", "MONTHLY"):
        choices.append({"BYDAY": some(f"{n}{day}" for n in (1, 2, 4, -1, -3) for day in days)})
    if frequency == "YEARLY":
        choices += [
            {"BYWEEKNO": some([1, 2, 20, 51, -1, -2]), "BYDAY": some(days)},
            {"BYYEARDAY": some([1, 60, 200, 366, -1, -306])},
        ]
    parts |= rng.choice(choices)
    if not parts.keys() & {"BYWEEKNO", "BYYEARDAY"} and rng.random() < 0.3:
        parts["BYMONTH"] = "1," + some(range(2, 13), 6)
    for name, size in (("BYHOUR", 24), ("BYMINUTE", 60), ("BYSECOND", 60)):
        if rng.random() < 0.3:
            parts[name] = some(range(size))
    if rng.random() < 0.3:
        parts["BYSETPOS"] = rng.choice(["1", "-1", "1,2", "-2,-1"])
        # dateutil begins its first week at DTSTART.
        parts["WKST"] = days[start.weekday()]
    ends = [{}, {"COUNT": rng.randint(1, 40)}, {"UNTIL": f"{start.year + 40}0615T120000"}]
    parts |= rng.choice(ends)
    return f"DTSTART:{start:%Y%m%dT%H%M%S}\nRRULE:" + ";".join(f"{k}={v}" for k, v in parts.items())


@pytest.mark.parametrize("seed", range(5))
def test_random_rules_agree_with_dateutil(seed, sqlite_store):
    rng, clock, compared = random.Random(seed), Clock(at("2027-01-01")), 0
    with App(sqlite_store, clock=clock) as app:
        for number in range(150):
            text = random_rule(rng)
            expected = [it.replace(tzinfo=UTC) for it in islice(rrulestr(text), 25)]
            try:
                app.add(f"x{number}", handler="h", rrule=text)
            except InvalidScheduleError:
                assert expected == [], text
            else:
                assert app.upcoming(f"x{number}", 25) == expected, text
                compared += 1
    assert compared > 140


@pytest.mark.parametrize(
    "rule",
    [
        "FREQ=MINUTELY;INTERVAL=7;BYDAY=MO,SA;BYSECOND=5,50",
        "FREQ=HOURLY;INTERVAL=5;BYHOUR=1,2,3,4",
        "FREQ=DAILY;INTERVAL=3;BYHOUR=1,9\nEXDATE:20270107T090000\nRDATE:20270108T000001",
        "FREQ=WEEKLY;BYDAY=TU,FR;BYHOUR=3,4;BYSETPOS=-1",
    ],
)
def test_an_outage_and_a_backfill_count_the_same_ticks_as_dateutil(app, clock, rule):
    text = f"DTSTART:20270104T000100\nRRULE:{rule}"
    ticks = rrulestr(text).between(datetime(2027, 1, 1), datetime(2027, 2, 3, 12, 3))
    app.schedule("x", {"rrule": text, "grace": 0}, lambda: None)
    app.start()
    clock.jump(at("2027-02-03T12:03") - clock.now)
    assert [(run.state, run.count) for run in app.history("x")] == [("missed", len(ticks))]
    app.pause("x")
    assert app.backfill("x", at("2027-01-01"), at("2027-02-03T12:03")) == len(ticks)


def test_a_count_ends_it_and_survives_a_restart(new_app, clock):
    for _ in range(2):
        with new_app() as app:
            app.schedule(
                "x", {"rrule": "FREQ=DAILY;COUNT=3", "start": at("2027-01-04T09:00")}, list
            )
            clock.advance("2d")
            done, next_fire = states(app, "x"), app.status("x").next_fire
    assert (done, next_fire) == (["succeeded"] * 3, None)


def test_next_takes_a_rule():
    rule = "FREQ=MONTHLY;BYDAY=MO,TU,WE,TH,FR;BYSETPOS=-1;COUNT=1"
    lines = printed("next", rule, "--start", "2090-01-01T17:00").splitlines()
    assert lines[0].startswith("Every month on Monday to Friday at 17:00, but only the last of")
    assert lines[2].startswith("Tue 2090-01-31 17:00:00 UTC")
