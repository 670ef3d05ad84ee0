"""Pages to visit, and text that is awkward to show on them."""

PAGES = ["", "timeline", "runs", "processes", "run?id=1", "schedule?name=export"]
MARKUP = "<img src=x onerror=\"document.title='run'\">"
ODD_NAMES = ["..", "a/../b?c=d#e%2F+f", "日本語 🕰", MARKUP, "w" * 200]


def fail():
    raise ValueError(f"disk full {MARKUP}")
