"""A web view of a store, which any ASGI app can mount under any prefix."""

try:
    from zenzip.dashboard.site import create_dashboard
except ModuleNotFoundError as missing:
    raise ModuleNotFoundError(
        "zenzip.dashboard needs an extra: pip install 'zenzip[dashboard]'", name=missing.name
    ) from None

__all__ = ["create_dashboard"]
