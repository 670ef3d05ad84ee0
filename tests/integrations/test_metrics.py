"""The Prometheus collector, and the OpenTelemetry recipe."""

import json
import runpy
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from zenzip.metrics import Collector

RECIPE = Path(__file__).parents[2] / "examples" / "tracing.py"


def scrape(collector):
    registry = CollectorRegistry(auto_describe=True)
    registry.register(collector)
    families = text_string_to_metric_families(generate_latest(registry).decode())
    return {
        " ".join([sample.name.removeprefix("zenzip_"), *sample.labels.values()]): sample.value
        for family in families
        for sample in family.samples
    }


def test_it_counts_what_happened(app, clock, store):
    app.schedule("slow", "0 * * * *", lambda tick: tick.signal.wait("5s"))
    app.schedule("bad", "0 2 * * *", lambda: 1 / 0, retries=1, backoff="1d", max_backoff="1d")
    app.start()
    clock.advance("2h5s")
    seen = scrape(Collector(store))
    expected = {
        "up": 1,
        "runs_total succeeded": 2,
        "runs_total failed": 0,
        "retries_total": 1,
        "backlog_runs": 1,
        "live_processes": 1,
        "schedules": 2,
        # A first failure that has a retry to come is not trouble yet.
        "failing_schedules": 0,
        "last_success_timestamp_seconds": clock.now.timestamp(),
        "run_duration_seconds_bucket 2.5": 1,
        "run_duration_seconds_bucket 10.0": 3,
        "run_duration_seconds_bucket +Inf": 3,
        "run_duration_seconds_sum": 10,
        "run_lateness_seconds_count": 3,
    }
    assert {key: seen[key] for key in expected} == expected


def test_series_do_not_grow_with_added_schedules(client):
    before = scrape(Collector(client))
    client.add_many([{"name": f"job-{n}", "handler": "work", "every": "1h"} for n in range(500)])
    after = scrape(Collector(client))
    assert after.keys() == before.keys() and len(after) < 60
    assert after["dormant_schedules"] == 500


def test_chosen_schedules_get_series_of_their_own(client):
    name = 'a"} 1 \\ 日本'
    client.add(name, "@daily", handler="work")
    client.trigger(name)
    seen = scrape(Collector(client, schedules=[name, name, "absent"]))
    assert {key: value for key, value in seen.items() if key.startswith("schedule_")} == {
        f"schedule_last_success_timestamp_seconds {name}": 0,
        f"schedule_failures {name}": 0,
        f"schedule_backlog_runs {name}": 1,
        "schedule_unknown absent": 1,
    }


@pytest.mark.parametrize(
    ("choice", "names"),
    [
        ({}, {"declared"}),
        ({"added": True}, {"declared", "added"}),
        ({"declared": False}, set()),
        ({"schedules": ["declared", "added"]}, {"declared", "added"}),
    ],
)
def test_which_schedules_are_exported(app, client, choice, names):
    app.schedule("declared", "@daily", lambda: None)
    app.start()
    client.add("added", "@daily", handler="work")
    seen = scrape(Collector(client, **choice))
    assert {key.split()[1] for key in seen if key.startswith("schedule_failures")} == names


def test_trouble_is_exported_until_it_ends(app, clock, client):
    divisors = [1, 0]
    app.schedule("etl", "0 * * * *", lambda: 1 / divisors.pop())
    app.start()

    def trouble():
        seen = scrape(Collector(client))
        return {key: value for key, value in seen.items() if "trouble" in key and value}

    clock.advance("1h")
    assert trouble() == {"trouble failing": 1, "schedule_trouble failing etl": 1}
    assert scrape(Collector(client))["failing_schedules"] == 1
    clock.advance("1h")
    assert trouble() == {}
    app.stop()
    assert trouble() == {"trouble no_process": 1}


def test_a_mistyped_name_is_logged_once(client, caplog):
    client.add("report", "@daily", handler="work")
    collector = Collector(client, schedules=["reprot"])
    assert [scrape(collector)["schedule_unknown reprot"] for _ in range(2)] == [1, 1]
    assert len([it for it in caplog.messages if "reprot" in it]) == 1


def test_every_scrape_of_a_silent_server_answers_in_time_on_one_thread():
    with socket.create_server(("127.0.0.1", 0)) as silent, ThreadPoolExecutor(5) as pool:
        collector = Collector(f"postgresql://me@127.0.0.1:{silent.getsockname()[1]}/jobs")
        for _ in range(2):
            began = time.monotonic()
            assert list(pool.map(scrape, [collector] * 5)) == [{"up": 0}] * 5
            assert time.monotonic() - began < 5
            assert [it.name for it in threading.enumerate()].count("zenzip-metrics") <= 1


def test_an_unreadable_store_is_down_and_is_not_created(tmp_path):
    assert scrape(Collector(tmp_path / "typo.db")) == {"up": 0}
    assert list(tmp_path.iterdir()) == []


def test_a_missing_extra_says_what_to_install(launch):
    program = launch("sys.modules['prometheus_client'] = None; import zenzip.metrics")
    assert program.wait() == 1
    assert program.stderr.endswith("pip install 'zenzip[metrics]'")


def test_the_recipe_runs_and_nests_spans(launch):
    program = launch.python(RECIPE)
    assert program.wait() == 0
    inner, outer = json.loads("[" + "\n".join(program.lines).replace("}\n{", "},{") + "]")
    assert (inner["name"], outer["name"]) == ("query", "daily-report")
    assert inner["parent_id"] == outer["context"]["span_id"]


async def fail_async():
    raise ZeroDivisionError


@pytest.mark.parametrize("handler", [lambda: 1 / 0, fail_async])
def test_the_recipe_records_each_failed_attempt(apps, clock, handler):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    span = runpy.run_path(str(RECIPE))["span"]
    span.__globals__["tracer"] = provider.get_tracer("test")
    app = apps(":memory:", clock=clock)
    app.wrap(span)
    app.schedule("bad", "0 1 * * *", handler, retries=1)
    app.start()
    clock.advance("2h")
    spans = exporter.get_finished_spans()
    assert [it.attributes["zenzip.attempt"] for it in spans] == [1, 2]
    assert all("ZeroDivisionError" in it.status.description for it in spans)
