"""Imported as each Python process of the tests starts. It moves the tuner's locks to $TEST_LOCK_FOLDER.

Tuners take turns through locks in /tmp. With those, tests that run side by side would wait for each other,
and one that counts on a free adapter would fail whenever another tuner had it.
"""

import os
import sys
from importlib.machinery import PathFinder
from pathlib import Path


class OnImport:
    """Importing the module here would slow every start, and hide what a command itself imports."""

    @staticmethod
    def find_spec(name, path, target=None):
        if name != "tuner.device.locks":
            return None
        spec = PathFinder.find_spec(name, path)
        run = spec.loader.exec_module

        def run_and_move(module):
            run(module)
            module._folder = lambda: Path(os.environ["TEST_LOCK_FOLDER"])

        spec.loader.exec_module = run_and_move
        return spec


sys.meta_path.insert(0, OnImport)
