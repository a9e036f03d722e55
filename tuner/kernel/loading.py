"""Runs a kernel folder's Python, and blames its errors on the right line."""

import importlib.util
import math
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from tuner import paths
from tuner.errors import TunerError, Unsupported, UsageError
from tuner.kernel.fingerprint import ENTRY_FILE, Fingerprint, location_of, read_files
from tuner.kernel.import_hints import ImportHints
from tuner.kernel.interface import Kernel
from tuner.kernel.watch import Watch
from tuner.model.case import Value
from tuner.model.ids import content_id
from tuner.model.size import NotConstant
from tuner.model.tensor_names import TensorNames
from tuner.version import CHECKER_VERSION, GENERATOR_VERSION


@dataclass(frozen=True)
class LoadedKernel:
    """A kernel, and the folder that it came from."""

    kernel: Kernel
    folder: Path
    watch: Watch

    @property
    def tensor_names(self) -> TensorNames:
        kernel = self.kernel
        outputs = kernel.outputs or (kernel.output, *kernel.inputs)
        return TensorNames((*kernel.inputs, *kernel.host_inputs), outputs, kernel.aliases)

    @property
    def fingerprint(self) -> Fingerprint:
        return self.watch.fingerprint(self.kernel.op)


@contextmanager
def blamed(folder: Path, *expected: type[Exception]) -> Iterator[None]:
    """Turns an exception in a kernel's code or templates into a message that names the line."""
    try:
        yield
    except Exception as error:
        if isinstance(error, (TunerError, MemoryError, *expected)):
            raise
        frames = [
            f for f in traceback.extract_tb(error.__traceback__) if Path(f.filename).is_relative_to(folder)
        ]
        place = f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else str(folder)
        if isinstance(error, NotConstant):
            raise Unsupported(
                f"{place}: {error}; a range's sizes reach a shader through `uniforms`"
            ) from error
        raise UsageError(f"{place}: {type(error).__name__}: {error}") from error


def _plain_values(name: str, values: Any) -> tuple[Value, ...]:
    """A knob's distinct values as JSON has them, even where NumPy made them."""
    listed = list(values) if isinstance(values, Iterable) and not isinstance(values, str) else []
    plain = [value.item() if isinstance(value, np.generic) else value for value in listed]
    if not plain or not all(
        isinstance(value, Value) and value not in (math.inf, -math.inf) and value == value for value in plain
    ):
        raise ValueError(
            f"the knob {name} must be a list of finite numbers, words or booleans, not {values!r}"
        )
    return tuple(dict.fromkeys(plain))


def _check_hints(kernel: Kernel) -> None:
    hints = kernel.import_hints
    if not isinstance(hints, ImportHints):
        raise ValueError(f"import_hints must be a tuner.kernel.ImportHints, not {hints!r}")
    for name in (*hints.ranges, *hints.settings):
        if kernel.inputs and name not in kernel.inputs:
            raise ValueError(f"import_hints names {name!r}; the inputs are {', '.join(kernel.inputs)}")


def load_folder(folder: Path) -> dict[str, LoadedKernel]:
    files = read_files(location_of(folder))
    if files is None:
        raise UsageError(f"{folder} is not a kernel folder: it has no readable {ENTRY_FILE}")
    # A package of its own for each version, so that relative imports work and an edit is seen.
    name = f"tuner_kernel_{content_id([files.location, files.id])}"
    for stale in [module for module in sys.modules if module.startswith(name)]:
        del sys.modules[stale]
    spec = importlib.util.spec_from_file_location(
        name, folder / ENTRY_FILE, submodule_search_locations=[str(folder)]
    )
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    watch = Watch(files, (GENERATOR_VERSION, CHECKER_VERSION))
    with blamed(folder), watch.loading(module):
        # Not through the bytecode cache, which misses an edit within a second that keeps the size.
        exec(compile(files.contents[ENTRY_FILE], folder / ENTRY_FILE, "exec"), vars(module))
    kernels = getattr(module, "KERNELS", None)
    if (
        not isinstance(kernels, list | tuple)
        or not kernels
        or not all(isinstance(k, Kernel) for k in kernels)
    ):
        raise UsageError(f"{folder / ENTRY_FILE} must set KERNELS to a list of kernels")
    with blamed(folder):
        for kernel in kernels:
            kernel.tunables = {name: _plain_values(name, values) for name, values in kernel.tunables.items()}
            kernel.domain = kernel.checked_domain()
            _check_hints(kernel)
            watch.follow(kernel)
    return {kernel.op: LoadedKernel(kernel, folder, watch) for kernel in kernels}


@cache
def built_in() -> Mapping[str, LoadedKernel]:
    folders = sorted(path.parent for path in paths.KERNELS.glob(f"*/{ENTRY_FILE}"))
    return {op: loaded for folder in folders for op, loaded in load_folder(folder).items()}
