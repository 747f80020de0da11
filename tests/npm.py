"""Node and its packages, for the tests of the JavaScript client and of the API's descriptions."""

import shutil
import subprocess

import pytest


def npm_install(folder, *packages):
    """Make `folder` a project with these packages, as a user would. Skips the test without npm."""
    if not shutil.which("npm"):
        pytest.skip("no npm is on PATH")
    (folder / "package.json").write_text('{"type": "module"}')
    flags = "--no-audit", "--no-fund", "--no-update-notifier", "--ignore-scripts", "--prefer-offline"
    subprocess.run(["npm", "install", *flags, *packages], cwd=folder, check=True)
    return folder / "node_modules"
