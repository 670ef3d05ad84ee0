"""What the core imports, what `zenzip` loads by name on first use, and the dashboard's files."""

from PyInstaller.utils.hooks import collect_data_files

datas = collect_data_files("zenzip", subdir="dashboard")
hiddenimports = [
    "zenzip._async_client",
    "zenzip._calendar",
    "zenzip._zones",
    "zenzip.errors",
    "zenzip.middleware",
    "zenzip.options",
    "zenzip.testing",
    "zenzip.values",
]
