"""Imported as each Python process of the tests starts. It does there what two fixtures do in their own."""

import os
import sys
from importlib.machinery import PathFinder
from pathlib import Path


def own_locks(locks):
    locks._folder = lambda: Path(os.environ["TEST_LOCK_FOLDER"])


def shared_cores(regression):
    if margin := os.environ.get("TEST_SOFTWARE_MARGIN"):
        regression.MARGIN[True] = float(margin)


PATCHES = {"tuner.device.locks": own_locks, "tuner.nightly.regression": shared_cores}


class OnImport:
    """Importing the modules here would slow every start, and hide what a command itself imports."""

    @staticmethod
    def find_spec(name, path, target=None):
        if name not in PATCHES:
            return None
        spec = PathFinder.find_spec(name, path)
        run = spec.loader.exec_module

        def run_and_patch(module):
            run(module)
            PATCHES[name](module)

        spec.loader.exec_module = run_and_patch
        return spec


sys.meta_path.insert(0, OnImport)
