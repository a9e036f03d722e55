"""The shape of every tensor in an ONNX graph, in one pass over its nodes.

Where sizes have ranges, each node is followed at several probes at once, and its shapes get formulas.
"""

import math
from collections import ChainMap
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from graphlib import TopologicalSorter

import onnx

from tuner.errors import UsageError
from tuner.model.ranges import sizes_text
from tuner.onnx.formulas import Formulas
from tuner.onnx.inference import Inference, undecided_inputs, weight
from tuner.onnx.known import GIVE_INPUTS, NOTHING, Call, Inputs, Known, domain_of, label, onnx_op, subgraphs


@dataclass(frozen=True)
class _Tensor:
    whole: Known
    """Over the ranges."""
    at: Sequence[Known]
    """By probe."""


Scope = ChainMap[str, _Tensor]


class Tracer:
    """`observed` has what a run showed of the main graph's tensors, which outranks all else."""

    def __init__(self, inference: Inference, formulas: Formulas, observed: Mapping[str, Known]) -> None:
        self._inference, self._formulas, self._observed = inference, formulas, observed
        self._symbols = formulas.symbols
        self._probes = range(len(self._symbols.probes))
        self._nothing = self._steady(NOTHING)
        self.needed_symbols: set[str] = set()
        """Those in the stated shapes that stood in for inference."""

    def calls(self, graph: onnx.GraphProto) -> Iterator[Call]:
        """Every node of the model, those of subgraphs too."""
        scope: Scope = ChainMap()
        for value in graph.input:
            spread = [self._symbols.input(value, probe) for probe in self._probes]
            scope[value.name] = _Tensor(self._formulas.joined(spread, None, value.name), spread)
        return self._graph(graph, scope, self._observed, sure=True)

    def _steady(self, known: Known) -> _Tensor:
        return _Tensor(known, [known] * len(self._probes))

    def _graph(
        self, graph: onnx.GraphProto, scope: Scope, observed: Mapping[str, Known], *, sure: bool
    ) -> Iterator[Call]:
        """`sure` says that the graph runs whatever the data and the sizes."""
        scope.update({tensor.name: self._steady(weight(tensor)) for tensor in graph.initializer})
        declared = {value.name: value for value in (*graph.value_info, *graph.output)}
        for node in _in_order(graph):
            tensors = [scope.get(name, self._nothing) if name else None for name in node.input]
            inputs = [[one.at[probe] if one else None for one in tensors] for probe in self._probes]
            both = False
            if onnx_op(node) == "If":
                both = any(one and (one.whole.value is None or one.whole.value_varies) for one in tensors[:1])
                outputs = yield from self._branches(node, inputs, scope, sure=sure)
            else:
                outputs = self._outputs(node, inputs, sure=sure)
                yield from _skip(subgraphs(node), f"it is inside a {node.op_type} node", runs=True)
            spreads = [
                [
                    self._settled(known, node, inputs[probe], declared.get(name), observed.get(name), probe)
                    for probe, known in enumerate(spread)
                ]
                for name, spread in zip(node.output, zip(*outputs, strict=True), strict=True)
            ]
            whole_inputs = [one.whole if one else None for one in tensors]
            wholes = self._formulas.outputs(node, whole_inputs, spreads)
            scope.update(zip(node.output, map(_Tensor, wholes, spreads), strict=True))
            yield Call(
                node, whole_inputs, [scope[name].whole for name in node.output if name], takes_both=both
            )

    def _outputs(self, node: onnx.NodeProto, inputs: Sequence[Inputs], *, sure: bool) -> list[list[Known]]:
        """By probe."""
        found: list[list[Known]] = []
        for probe, given in zip(self._symbols.probes, inputs, strict=True):
            outputs = found[0] if found and given == inputs[0] else self._inference.outputs(node, given)
            if misfit := _misfit(node, given, outputs):
                if sure:
                    where = f" at {sizes_text(probe)}" if probe else ""
                    raise UsageError(f"{misfit}; the model cannot run so{where}, check --dim")
                outputs = [Known.unknown(misfit, impossible=True)]
            found.append(outputs)
        fails = [next((known for known in outputs if known.impossible), None) for outputs in found]
        for probe, failed in zip(self._symbols.probes, fails, strict=True):
            if sure and failed and not all(fails):
                cause = f"the model cannot run so at {sizes_text(probe)}, check --dim"
                raise UsageError(f"{failed.why_unknown}; {cause}")
        return found

    def _settled(
        self,
        known: Known,
        node: onnx.NodeProto,
        inputs: Inputs,
        declared: onnx.ValueInfoProto | None,
        seen: Known | None,
        probe: int,
    ) -> Known:
        if seen and known.value is None:
            return replace(known, type=seen.type, value=seen.value, impossible=False)
        if varying := [one for one in inputs if one and one.symbols]:
            known = replace(known, symbols=known.symbols.union(*(one.symbols for one in varying)))
        if declared is None or known.value is not None:
            return known
        stated = self._symbols.stated(declared, probe)
        if self._user_knows_better(stated, known, node, inputs):
            self.needed_symbols |= stated.symbols
            return replace(stated, from_data=known.from_data)
        if known.shape is None and not known.impossible and stated.shape is not None:
            self.needed_symbols |= stated.symbols
        return _reconciled(known, stated, node, varying, self._symbols.sizes[probe])

    def _user_knows_better(
        self, stated: Known, inferred: Known, node: onnx.NodeProto, inputs: Inputs
    ) -> bool:
        """Rules for other domains' ops assume what they cannot see, such as that a cache does not grow."""
        if not domain_of(node) or None in (stated.shape, inferred.shape) or stated.shape == inferred.shape:
            return False
        given = not stated.symbols.isdisjoint(self._symbols.doubtful)
        return given and bool(undecided_inputs(node, [one for one in inputs if one]))

    def _branches(
        self, node: onnx.NodeProto, inputs: Sequence[Inputs], scope: Scope, *, sure: bool
    ) -> Generator[Call, None, list[list[Known]]]:
        """Follow the branch that is taken, or both where the data or the sizes within a range decide."""
        conditions = [given[0].value if given and given[0] else None for given in inputs]
        results: list[list[list[Known]]] = [[] for _ in conditions]
        for branch in node.attribute:
            wanted = branch.name == "then_branch"
            taken = [None if one is None else bool(one.all()) == wanted for one in conditions]
            if all(one is False for one in taken):
                yield from _skip([branch.g], "its branch is not taken", runs=False)
                continue
            inner = scope.new_child()
            yield from self._graph(branch.g, inner, {}, sure=sure and all(taken))
            for probe in (probe for probe in self._probes if taken[probe] is not False):
                results[probe].append(
                    [inner.get(one.name, self._nothing).at[probe] for one in branch.g.output]
                )
        return [_either(node, branches) for branches in results]


def _either(node: onnx.NodeProto, results: Sequence[list[Known]]) -> list[Known]:
    unknown = Known.unknown(f"it depends on the branch that {label(node)} takes{GIVE_INPUTS}")
    if not results or any(len(result) != len(node.output) for result in results):
        return [unknown] * len(node.output)
    if len(results) == 1:
        return results[0]
    return [
        Known(a.type, from_data=True, why_unknown=a.why_unknown, symbols=a.symbols | b.symbols)
        if a.type == b.type
        else unknown
        for a, b, *_ in zip(*results, strict=True)
    ]


def _misfit(node: onnx.NodeProto, inputs: Inputs, outputs: Sequence[Known]) -> str | None:
    """Inference takes a Reshape's target at its word, though exporters often leave a fixed batch in it."""
    if onnx_op(node) != "Reshape" or (len(inputs), len(outputs)) != (2, 1):
        return None
    (data, target), (result,) = inputs, outputs
    if data is None or data.shape is None or target is None or target.value is None:
        return None
    if result.impossible or (result.shape is not None and math.prod(result.shape) != math.prod(data.shape)):
        return f"{label(node)} fails at these sizes: {list(data.shape)} does not fit {target.value.tolist()}"
    return None


def _reconciled(
    inferred: Known, stated: Known, node: onnx.NodeProto, varying: Sequence[Known], sizes: Mapping[str, int]
) -> Known:
    """A stated shape may be left over from an export at other sizes, so it comes second, and is checked.

    It must name each symbol of the node's first varying input, or have its value on the same axes.
    """
    shape = stated.shape
    if shape is None or inferred.impossible or inferred.value is not None:
        return inferred
    if inferred.shape is not None:
        return replace(inferred, symbols=stated.symbols) if inferred.shape == shape else inferred
    source = varying[0] if varying else NOTHING
    for name in sorted(source.symbols - stated.symbols):
        axes = [axis for axis, size in enumerate(source.shape or ()) if size == sizes[name]]
        if shape != source.shape and not (axes and all(shape[a : a + 1] == (sizes[name],) for a in axes)):
            why = (
                f"the shape {list(shape)} that the model states after {label(node)} "
                f"does not follow --dim {name}={sizes[name]}"
            )
            return inferred if source.shape is None else replace(inferred, why_unknown=why)
    return replace(stated, is_weight=inferred.is_weight, from_data=inferred.from_data)


def _in_order(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """ONNX asks for sorted nodes, but graph editors append theirs, and runtimes accept that."""
    producers = {name: index for index, node in enumerate(graph.node) for name in node.output if name}
    needs = {
        index: [producers[name] for name in _names_read(node) if name in producers]
        for index, node in enumerate(graph.node)
    }
    if all(need < index for index in needs for need in needs[index]):
        return list(graph.node)
    return [graph.node[index] for index in TopologicalSorter(needs).static_order()]


def _names_read(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for graph in subgraphs(node):
        own = {name for inner in graph.node for name in inner.output} | {value.name for value in graph.input}
        yield from (name for inner in graph.node for name in _names_read(inner) if name not in own)


def _skip(graphs: Sequence[onnx.GraphProto], reason: str, *, runs: bool) -> Iterator[Call]:
    for graph in graphs:
        for node in graph.node:
            yield Call(node, skipped=reason, runs=runs)
            yield from _skip(subgraphs(node), reason, runs=runs)
