"""What a comparison means, in words that help to fix the kernel."""

import math
from dataclasses import replace

import numpy as np

from tuner.device.runs import Comparison
from tuner.measure.verify.answers import Answer
from tuner.model.case import Case
from tuner.model.display import UNVERIFIED
from tuner.model.ranges import sizes_text
from tuner.model.results import Depth
from tuner.store.records import Verdict

# An error below this share of the largest output may be the kernel's own way of rounding.
_NARROW = 0.01
_FEW_VALUES = 4


def verdict_of(comparison: Comparison, answer: Answer, depth: Depth, cause: str = "") -> Verdict:
    """A `cause` makes it wrong even where the output is right, since that was luck."""
    if not (comparison.bad_count or cause):
        remark = {"message": UNVERIFIED} if answer.by_default else None
        return Verdict("ok", depth, comparison.max_abs_error, answer.tolerance, remark)
    detail: dict[str, object] = {"inputs": answer.name}
    findings = [cause] if cause else []
    if comparison.is_input:
        findings.append(
            f"the input {comparison.tensor} is changed, first at byte {4 * comparison.first_bad_index:,}. "
            "If it is meant to be updated in place, list it under the case's outputs too"
        )
    elif comparison.bad_count:
        findings.append(_differences(comparison, answer) + ("" if cause else _hint(comparison, answer)))
        # JSON has no NaN or infinity.
        got, expected = (x if math.isfinite(x) else str(x) for x in (comparison.got, comparison.expected))
        detail |= {
            "output": comparison.tensor,
            "bad_count": comparison.bad_count,
            "first_bad_index": comparison.first_bad_index,
            "got": got,
            "expected": expected,
        }
    ranges = ", ".join(f'"{name}": (LOWEST, HIGHEST)' for name in answer.varied)
    advice = ranges and f". If the kernel is not meant for such values, state domain={{{ranges}}}"
    detail = {"message": f"on {answer.name}, {'; '.join(findings)}{advice}", **detail}
    return Verdict("wrong", depth, min(comparison.max_abs_error, 1e308), answer.tolerance, detail)


def at_sizes(verdict: Verdict, case: Case) -> Verdict:
    """Unless it is a pass, it tells where in the case's range it was found."""
    if case.range is None or verdict.status == "ok" or "sizes" in (verdict.detail or {}):
        return verdict
    sizes = case.range.sizes
    told = {"message": f"at {sizes_text(sizes)}, {verdict.message}", "sizes": dict(sizes)}
    return replace(verdict, detail={**(verdict.detail or {}), **told})


def _differences(comparison: Comparison, answer: Answer) -> str:
    if answer.by_default and comparison.unwritten and math.isnan(comparison.expected):
        return f"element {comparison.first_bad_index} of {comparison.tensor} is never written"
    got, expected = (
        f"{x:.8g}" if isinstance(x, float) else str(x) for x in (comparison.got, comparison.expected)
    )
    which = f" of {comparison.tensor}" if len(answer.contents.outputs) > 1 else ""
    return (
        f"{comparison.bad_count:,} elements{which} are off; "
        f"the first, at index {comparison.first_bad_index}, is {got} and should be {expected}"
        + (", going by the default config" if answer.by_default else "")
        + (". It was never written" if comparison.unwritten else "")
    )


def _hint(comparison: Comparison, answer: Answer) -> str:
    right = answer.outputs[comparison.tensor]
    if right.rule.exact:
        stated = f'tolerance={{"{comparison.tensor}": Tolerance(absolute=1)}}'
        few = comparison.max_abs_error == 1 and comparison.bad_count <= _NARROW * right.rule.count
        # Among so few values, as of a mask, that would let nearly anything pass.
        fine = few and np.unique(np.frombuffer(memoryview(right.rule.values), np.uint8)).size > _FEW_VALUES
        return f". If it is rounded from floats and may be off by one, state {stated}" if fine else ""
    sizes = np.abs(np.frombuffer(memoryview(right.rule.values), np.float32))
    largest = float(sizes.max(initial=0, where=np.isfinite(sizes)))
    hint = ""
    if 0 < abs(comparison.got - comparison.expected) / 2 <= comparison.max_abs_error <= _NARROW * largest:
        # Other inputs will be off by more, where their outputs are larger. Hence the relative part.
        absolute, relative = (2 * comparison.max_abs_error / size for size in (right.stretch, largest))
        stated = f"Tolerance(absolute={absolute:.1g}, relative={relative:.1g})"
        hint += f". That is close: if it is accurate enough, state tolerance={stated}"
    return hint
