"""What the pages' colours and marks mean."""

from math import log

# Smaller ratios are close to the noise of a measurement, and get no colour.
NOTABLE = 1.05
FULL_COLOUR_AT = {"gain": 5, "floor": 30}
MEANINGS = {
    "unverified": "If the default config is wrong, so is this winner.",
    "stale": "The winner was measured before that change. Its next study brings it up to date.",
    "regressed": "The last nightly check found the winner slower than before, or wrong.",
    "revoked": "The winner has failed a check, and no other config has taken its place.",
    "unsettled": "The GPU's speed changed during the measurement, so the time may be too long.",
    "throttled": "The time may be longer than this GPU usually needs.",
    "partial": "--trials or --budget ended the search, so a faster config may exist.",
    "cold": "The weights came from memory and not from the cache, as in a real model.",
    "host-timed": "The adapter has no usable timestamps, so the machine's clock timed it.",
    "non-portable": "The winner may need more than WebGPU's default limits.",
    "domain": "The kernel is meant for these inputs, and was not checked on others.",
}


def heat(kind: str, numerator: float | None, denominator: float | None) -> int:
    """How much of its full colour a ratio gets, in percent. The power keeps the many small ratios apart."""
    if not (numerator and denominator) or (ratio := round(numerator / denominator, 2)) < NOTABLE:
        return 0
    return round(100 * min(1, (log(ratio) / log(FULL_COLOUR_AT[kind])) ** 0.7))
