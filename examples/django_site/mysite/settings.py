from pathlib import Path

BASE_DIR = Path(__file__).parent.parent
SECRET_KEY = "for this example only"
TIME_ZONE = "America/Chicago"
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": BASE_DIR / "site.db"}}
INSTALLED_APPS = ["django.contrib.sessions", "zenzip.django", "shop"]

ZENZIP = {"THREADS": 8}
