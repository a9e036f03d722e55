"""The activations that ONNX Runtime fuses into a product's store."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tuner.kernel import Array, Unsupported, finite_f32

# With the defaults of alpha and beta. Those of Clip are its bounds.
DEFAULTS: Mapping[str, tuple[float, float]] = {
    "": (0, 0),
    "Relu": (0, 0),
    "LeakyRelu": (0.01, 0),
    "Clip": (float(np.finfo(np.float32).min), float(np.finfo(np.float32).max)),
    "HardSigmoid": (0.2, 0.5),
    "Sigmoid": (0, 0),
    "Tanh": (0, 0),
    "FastGelu": (0, 0),
}
_GELU_SLOPE = 1.13


@dataclass(frozen=True)
class Activation:
    name: str = ""
    alpha: float = 0.0
    beta: float = 0.0

    @classmethod
    def named(cls, name: object, alpha: object = None, beta: object = None) -> "Activation":
        if not isinstance(name, str) or name not in DEFAULTS:
            raise Unsupported(f"the activation is {name!r}; it may be {', '.join(filter(None, DEFAULTS))}")
        given = (own if one is None else one for one, own in zip((alpha, beta), DEFAULTS[name], strict=True))
        activation = cls(name, *(finite_f32("an activation's parameter", one) for one in given))
        # A slope of zero would turn infinity into NaN.
        if name == "HardSigmoid" and not activation.alpha:
            level = min(max(activation.beta, 0.0), 1.0)
            return cls("Clip", level, level)
        return cls("Relu") if name == "LeakyRelu" and not activation.alpha else activation

    def __call__(self, x: Array) -> Array:
        match self.name:
            case "Relu":
                x = np.maximum(x, 0)
            case "LeakyRelu":
                x = np.where(x < 0, x * self.alpha, x)
            case "Clip":
                x = np.minimum(np.maximum(x, self.alpha), self.beta)
            case "HardSigmoid":
                x = np.clip(x * self.alpha + self.beta, 0, 1)
            case "Sigmoid":
                x = 1 / (1 + np.exp(-x))
            case "Tanh":
                x = np.tanh(x)
            case "FastGelu":
                x = np.maximum(x, -100)
                x = x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))) / 2
        return x

    def error(self, before: Array | float) -> Array | float:
        """How far its result may be off, given how far its argument may be."""
        slope = (
            _GELU_SLOPE if self.name == "FastGelu" else 1 if self.name == "Clip" else max(1, abs(self.alpha))
        )
        return before * slope + 2.0**-20 * (self.name in ("HardSigmoid", "Sigmoid", "Tanh", "FastGelu"))
