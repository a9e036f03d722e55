"""The Python API, which the command line calls too. Each method imports only what it needs."""

from tuner.api.tuner import Tuner as Tuner
