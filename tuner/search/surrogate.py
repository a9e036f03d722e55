"""A Gaussian process over a finite list of configs, and the order in which it would try them."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from tuner.spec.case import Config

Floats = NDArray[np.floating]
Indices = NDArray[np.intp]

NOISE = 0.02
EXPLORATION = 1.5


class Surrogate:
    def __init__(self, configs: Sequence[Config]) -> None:
        columns = []
        for name in configs[0]:
            codes: dict[object, int] = {}
            columns.append([codes.setdefault(config.get(name), len(codes)) for config in configs])
        self._codes = np.array(columns)

    def _kernel(self, rows: Indices, columns: Indices) -> Floats:
        distance = np.zeros((len(rows), len(columns)), np.float32)
        for codes in self._codes:
            distance += codes[rows, None] != codes[columns]
        return np.exp(-distance * 2 / len(self._codes))

    def ranking(self, tried: Indices, times_us: Floats, candidates: Indices) -> Iterator[int]:
        scores = np.argsort(np.argsort(times_us)).astype(float)
        scores = (scores - scores.mean()) / scores.std()
        root = np.linalg.inv(np.linalg.cholesky(self._kernel(tried, tried) + NOISE * np.eye(len(tried))))
        white = root @ self._kernel(tried, candidates)
        bound = (root @ scores) @ white - EXPLORATION * np.sqrt(1 - (white**2).sum(axis=0))
        return iter(candidates[np.argsort(bound)].tolist())
