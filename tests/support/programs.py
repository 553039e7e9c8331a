"""Other people's programs, which judge what we write."""

import shutil
import subprocess

import pytest


def run_program(name, *words, stdin=b"", **options):
    """Insist on success and on silence on stderr, and return stdout. Skip if it is absent."""
    program = shutil.which(name) or pytest.skip(f"{name} is not installed")
    finished = subprocess.run([program, *words], input=stdin, capture_output=True, **options)
    assert (finished.returncode, finished.stderr.decode()) == (0, ""), finished.stdout
    return finished.stdout
