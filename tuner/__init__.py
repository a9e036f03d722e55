"""Autotuning for WebGPU compute kernels.

>>> from tuner import Tuner
>>> with Tuner() as tuner:
...     tuner.study("clip-f16-8m")
...     tuner.best(adapter="NVIDIA")[0].config
"""

from typing import TYPE_CHECKING

from tuner.errors import TunerError as TunerError
from tuner.lazy import lazy_exports
from tuner.version import VERSION

if TYPE_CHECKING:
    from tuner.api import Tuner as Tuner
    from tuner.model.results import Result as Result
    from tuner.model.results import StudyResult as StudyResult
    from tuner.model.results import Trial as Trial
    from tuner.model.sums import ModelTime as ModelTime
    from tuner.search.options import Observer as Observer

__version__ = VERSION
_HOMES = {
    "tuner.api": ("Tuner",),
    "tuner.search.options": ("Observer",),
    "tuner.model.results": ("Result", "StudyResult", "Trial"),
    "tuner.model.sums": ("ModelTime",),
}
__getattr__ = lazy_exports(_HOMES)
if not TYPE_CHECKING:
    __all__ = ["TunerError", *(name for names in _HOMES.values() for name in names)]
