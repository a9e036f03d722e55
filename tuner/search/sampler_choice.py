"""The sampler that a user asks for, by name or as an object. Checking a name does not import Optuna."""

from __future__ import annotations

import copy
import re
import threading
from collections.abc import Iterator
from importlib.util import find_spec
from typing import TYPE_CHECKING, TypeAlias

from tuner.errors import UsageError

if TYPE_CHECKING:
    from optuna.samplers import BaseSampler

SamplerChoice: TypeAlias = "BaseSampler | str | None"

DEFAULT = "default"
# The classes in `optuna.samplers`.
CLASSES = {
    "tpe": "TPESampler",
    "random": "RandomSampler",
    "qmc": "QMCSampler",
    "cmaes": "CmaEsSampler",
    "gp": "GPSampler",
    "nsgaii": "NSGAIISampler",
    "nsgaiii": "NSGAIIISampler",
    "grid": "GridSampler",
    "bruteforce": "BruteForceSampler",
}
NAMES = (DEFAULT, *CLASSES)
# Optuna does not install these, and imports them only in the middle of a search.
_PACKAGES = {"QMCSampler": ["scipy"], "CmaEsSampler": ["cmaes"], "GPSampler": ["scipy", "torch"]}


def class_named(name: str) -> str | None:
    """The name of Optuna's class, or None for our own sampler."""
    plain = re.sub(r"[-_\s]|sampler$", "", name.casefold())
    if plain not in NAMES:
        raise UsageError(f"no sampler is named {name!r}; there are {', '.join(NAMES)}")
    return CLASSES.get(plain)


def is_ours(choice: SamplerChoice) -> bool:
    return choice is None or (isinstance(choice, str) and class_named(choice) is None)


def check_sampler(sampler: object) -> None:
    """Raises a `UsageError` for what is no sampler, or cannot work here."""
    if sampler is None:
        return
    if isinstance(sampler, str):
        return _require_packages(class_named(sampler) or DEFAULT)

    from optuna.samplers import BaseSampler

    if not isinstance(sampler, BaseSampler):
        kind = f"the class {sampler.__name__}" if isinstance(sampler, type) else type(sampler).__name__
        raise UsageError(f"sampler must be a name or an Optuna sampler, such as TPESampler(), not {kind}")
    for part in _with_inner(sampler):
        for base in type(part).__mro__:
            if base.__module__.startswith("optuna."):
                _require_packages(base.__name__)
    copy_of(sampler)


def copy_of(sampler: BaseSampler) -> BaseSampler:
    """Samplers remember the study that they serve, so each study needs one of its own."""
    # Optuna's genetic samplers hold a lock, which cannot be copied. The copies share it.
    locks = type(threading.Lock()), type(threading.RLock())
    held = [value for part in _with_inner(sampler) for value in vars(part).values()]
    try:
        return copy.deepcopy(sampler, {id(value): value for value in held if isinstance(value, locks)})
    except Exception as error:
        raise UsageError(
            f"each case needs a copy of the sampler, and {type(sampler).__name__} cannot be copied: {error}. "
            "Give it a __deepcopy__ method"
        ) from error


def _with_inner(sampler: BaseSampler) -> Iterator[BaseSampler]:
    """It, and the samplers that it hands work to."""
    from optuna.samplers import BaseSampler

    yield sampler
    for value in vars(sampler).values():
        if isinstance(value, BaseSampler):
            yield from _with_inner(value)


def _require_packages(class_name: str) -> None:
    if missing := [package for package in _PACKAGES.get(class_name, ()) if not find_spec(package)]:
        raise UsageError(
            f"Optuna's {class_name} needs {' and '.join(missing)}: pip install {' '.join(missing)}"
        )
