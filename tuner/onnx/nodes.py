"""What becomes of each node: its cases, or the reason why it has none, and its cost."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tuner.errors import Unsupported
from tuner.kernel.catalog import Catalog
from tuner.kernel.space import Space
from tuner.model.case import Case
from tuner.model.expr import Sizes
from tuner.model.ids import content_id
from tuner.model.plan import Capabilities
from tuner.onnx.cases import call_id, case_of, op_of, parts_of
from tuner.onnx.cost import CPU_LAYOUT_DOMAIN, RUNTIME_DOMAINS, UNKNOWN, cost_of_case, cost_of_node, why_free
from tuner.onnx.data import with_data
from tuner.onnx.formulas import Formulas
from tuner.onnx.known import Call, what_it_does
from tuner.onnx.ranged import Ranged, concrete, ranged
from tuner.onnx.report import Cost


@dataclass(frozen=True)
class Outcome:
    op: str
    cost: Cost
    cases: Sequence[str] = ()
    """Their keys. A fused op may have several."""
    reason: str | None = None


class Nodes:
    def __init__(self, catalog: Catalog, examples: Sequence[Case], formulas: Formulas, opset: int) -> None:
        self._ops = ops = {op: loaded.kernel for op, loaded in catalog.ops.items()}
        self._catalog, self._examples = catalog, examples
        self._formulas, self._opset = formulas, opset
        self._splits = {
            op: split for kernel in ops.values() for op, split in kernel.import_hints.splits.items()
        }
        self._outcomes: dict[object, Outcome] = {}
        self.cases: dict[str, Ranged] = {}

    def outcome(self, call: Call) -> Outcome:
        op = op_of(call.node, self._ops)
        if reason := why_free(call):
            return Outcome(op, Cost(), reason=reason)
        if call.skipped:
            return Outcome(op, UNKNOWN, reason=call.skipped)
        tensors = tuple(
            one
            and (
                one.key,
                one.formulas,
                one.is_weight,
                one.value_varies,
                one.shape is None and one.why_unknown,
            )
            for one in (*call.inputs, *call.outputs)
        )
        if (key := (what_it_does(call.node), tensors)) not in self._outcomes:
            self._outcomes[key] = self._outcome(call, op)
        return self._outcomes[key]

    def _outcome(self, call: Call, op: str) -> Outcome:
        kernel, trace = self._ops.get(op), self._formulas.trace
        cost, parts = None, []
        try:
            if kernel:
                examples = [one for one in self._examples if one.op == op]
                parts = [case_of(call, kernel, self._opset, trace, examples)]
            elif op in self._splits:
                parts = parts_of(call, self._splits[op], self._ops, trace)
            else:
                raise Unsupported(_no_kernel(call))
            sizes = self._with_output(parts)
            largest = [self._whole(concrete(part, sizes)) for part in parts]
            counted = largest if sizes == trace.sizes else []
            cost = sum(
                (cost_of_case(self._catalog.checked(one), self._ops[one.op]) for one in counted), Cost()
            )
            cases = dict(keyed := list(map(self._keyed, parts, largest)))
        except Unsupported as error:
            refused = concrete(parts[0], trace.sizes) if kernel and parts else None
            if not kernel and call.node.domain in RUNTIME_DOMAINS:
                # ONNX Runtime's form of an op does the same arithmetic.
                kernel = self._ops.get(call.node.op_type)
            return Outcome(op, cost or cost_of_node(call, kernel, refused), reason=str(error))
        self.cases |= cases
        return Outcome(op, cost, [key for key, _ in keyed])

    def _with_output(self, parts: Sequence[Case]) -> Sizes:
        """The largest sizes, or others if the call is empty at those, as one on a remainder may be."""
        probes = self._formulas.probes
        return next((at for at in probes if not all(concrete(one, at).is_empty for one in parts)), probes[0])

    def _whole(self, case: Case) -> Case:
        """With its outputs. Raises Unsupported for one that cannot be tuned."""
        try:
            checked = self._catalog.checked(case)
        except ValueError as error:
            raise Unsupported(str(error)) from None
        if checked.is_empty:
            raise Unsupported("its output is empty")
        if checked.range:
            # A kernel that needs its sizes as constants says so only when it plans.
            space = Space(self._catalog.ops[case.op], checked, Capabilities())
            space.plan(space.default)
        return case if case.outputs else checked

    def _keyed(self, part: Case, largest: Case) -> tuple[str, Ranged]:
        kernel = self._ops[part.op]
        found = ranged(part, largest, kernel, self._formulas)
        key = call_id(found.case, self._opset)
        if found.case.weights or found.derived:
            key = content_id([key, found.case.weights, dict(found.derived)])
        if key in self.cases:
            return key, self.cases[key]
        return key, replace(found, case=self._whole(with_data(found.case, kernel)))


def _no_kernel(call: Call) -> str:
    if call.node.domain == CPU_LAYOUT_DOMAIN:
        return "ONNX Runtime has laid it out for a CPU; optimize with ORT_ENABLE_EXTENDED at most"
    lost = next((known for known in call.tensors if known.shape is None), None)
    return "no kernel for this op" + (f", and {lost.unknown_shape}" if lost else "")
