"""Hooks that tell PyInstaller what it cannot find by reading imports."""

import os


def hook_folders() -> list[str]:
    return [os.path.dirname(__file__)]
