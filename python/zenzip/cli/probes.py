"""What `--listen` serves to machines, which have no token."""

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from zenzip._app import App, lifecycle_of
from zenzip.metrics import Collector


def routes(app: App) -> list[Route]:
    registry = CollectorRegistry()
    registry.register(Collector(app))

    # It is async so that it needs no thread, all of which a slow store may hold.
    async def healthz(request: Request) -> Response:
        if lifecycle_of(app).is_scheduling:
            return PlainTextResponse("ok\n")
        return PlainTextResponse("this process is not scheduling\n", 503)

    def metrics(request: Request) -> Response:
        return Response(generate_latest(registry), headers={"Content-Type": CONTENT_TYPE_LATEST})

    return [Route("/healthz", healthz), Route("/metrics", metrics)]
