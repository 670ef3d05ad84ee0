from django.contrib.auth.models import User
from django.db import transaction
from django.http import HttpRequest, HttpResponse, HttpResponseBadRequest
from django.views.decorators.http import require_POST

from zenzip import InvalidScheduleError
from zenzip.django import get_client


@require_POST
def subscribe(request: HttpRequest) -> HttpResponse:
    """Makes a user with a daily digest. A bad time undoes the user too."""
    try:
        with transaction.atomic():
            user = User.objects.create_user(request.POST["email"], request.POST["email"])
            timing = {"every": "day", "at": request.POST["at"]}
            get_client().add(f"digest:{user.pk}", timing, handler="digest", args={"user": user.pk})
    except InvalidScheduleError as error:
        return HttpResponseBadRequest(str(error), content_type="text/plain")
    return HttpResponse(status=201)
