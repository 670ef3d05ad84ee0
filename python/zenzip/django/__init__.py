"""zenzip in a Django site: add `"zenzip.django"` to `INSTALLED_APPS`, and run `manage.py zenzip`.

Nothing starts by itself, so `migrate`, tests and web workers run no jobs.
"""

from zenzip.django._site import create_app, get_app, get_client

__all__ = ["create_app", "get_app", "get_client"]
