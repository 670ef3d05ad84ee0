"""An OpenTelemetry span around every attempt. Needs `pip install opentelemetry-sdk`."""

from contextlib import AbstractContextManager

from opentelemetry import trace

import zenzip

tracer = trace.get_tracer("zenzip")


def span(tick: zenzip.Tick) -> AbstractContextManager[trace.Span]:
    """It is current while the handler runs, and records what the handler raises."""
    return tracer.start_as_current_span(
        tick.schedule,
        attributes={
            "zenzip.run_id": str(tick.run_id),
            "zenzip.attempt": tick.attempt,
            "zenzip.cause": tick.cause,
            "zenzip.scheduled_at": tick.scheduled_at.isoformat(),
        },
    )


def build_report() -> None:
    with tracer.start_as_current_span("query"):
        pass


if __name__ == "__main__":
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter()))
    trace.set_tracer_provider(provider)

    app = zenzip.App(":memory:")
    app.wrap(span)
    app.schedule("daily-report", "0 9 * * *", build_report)
    with app:
        app.trigger("daily-report").wait()
