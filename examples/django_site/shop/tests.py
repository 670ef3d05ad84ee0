from django.core import mail
from django.test import TestCase, TransactionTestCase

from zenzip.django import get_app, get_client


class Subscribing(TestCase):
    def test_a_subscriber_gets_a_schedule(self):
        with self.captureOnCommitCallbacks(execute=True):
            self.client.post("/subscribe", {"email": "a@example.org", "at": "08:30"})
        [digest] = get_client().status(prefix="digest:")
        assert digest.description == "At 08:30 every day"

    def test_a_bad_time_leaves_nothing(self):
        response = self.client.post("/subscribe", {"email": "a@example.org", "at": "25:00"})
        assert (response.status_code, get_client().status(prefix="digest:")) == (400, [])


class Sending(TransactionTestCase):
    """Jobs have connections of their own, so they see only what has been committed."""

    def test_the_digest_goes_out_each_day(self):
        with get_app().testing() as clock:
            self.client.post("/subscribe", {"email": "a@example.org", "at": "08:30"})
            clock.advance("1d1h")
        assert ["a@example.org"] in [it.to for it in mail.outbox if "digest" in it.subject]
