"""Runs configs on a real adapter."""

from dataclasses import replace

import numpy as np

from tuner.device.runs import Check
from tuner.kernel.space import Space
from tuner.measure.verify.buffers import contents_of
from tuner.measure.verify.host_check import check_on_host
from tuner.measure.verify.oracle import Oracle
from tuner.model.case import Case, Tensor
from tuner.model.expr import parse
from tuner.model.ranges import Range
from tuner.run.call import prepare


def ranged(catalog, op, dims, inputs, outputs, attrs):
    """A checked case, from each tensor's shape and dtype. It has those of `dims` that its shapes name."""
    shapes = {
        name: tuple(parse(str(size)) for size in shape) for name, (shape, _) in (inputs | outputs).items()
    }
    used = {name: ends for name, ends in dims.items() if any(name in shape for shape in shapes.values())}
    span = Range(used, shapes, {})
    sides = ({name: Tensor((), dtype) for name, (_, dtype) in side.items()} for side in (inputs, outputs))
    return catalog.checked(Case(op, *sides, attrs, span).at(span.largest))


def space_of(device, catalog, case, limits="portable"):
    return Space(catalog.ops[case.op], case, device.adapter.capabilities(limits))


def assert_right(device, catalog, case, configs, limits="portable"):
    """On the case's data, read back whole, and on its hard inputs."""
    space, oracle = space_of(device, catalog, case, limits), Oracle(catalog.ops[case.op], case, device)
    plans = [space.plan(config) for config in configs]
    device.load("data", oracle.data().contents)
    for config, plan in zip(configs, plans, strict=True):
        found = check_on_host(device.outputs(plan), oracle.data())
        assert found.bad_count == 0, (case, config, found)
    for answer in oracle.hard():
        device.load("hard", answer.contents)
        for config, found in zip(configs, device.verify(list(map(Check, plans)), "hard"), strict=True):
            assert found.bad_count == 0, (case, config, answer.name, found)


def outputs(device, catalog, op, inputs, attrs=None, configs=None):
    """The op's output under each config; by default one config of every variant and reducer."""
    case, arrays = prepare(catalog, op, inputs, attrs or {})
    space = space_of(device, catalog, case)
    if configs is None:
        kinds = {(c["VARIANT"], c.get("REDUCER")): c for c in reversed(space.configs) if space.plan(c)}
        configs = list(kinds.values())
    assert configs
    device.load("data", contents_of(case, arrays))
    return [
        np.frombuffer(
            device.outputs(space.plan(config))[case.output_name], case.dtype, case.output.count
        ).reshape(case.output.shape)
        for config in configs
    ]


def assert_shows(device, catalog, case, edit, changes=None):
    """The hard inputs pass the default config with `changes`, and refuse it after this edit of its text."""
    space = space_of(device, catalog, case)
    sound = space.plan({**space.default, **(changes or {})})
    edited = (
        replace(p, wgsl=p.wgsl.replace(*edit), zeroed=p.zeroed and p.zeroed.replace(*edit))
        for p in sound.passes
    )
    broken = replace(sound, passes=tuple(edited))
    bad = []
    for answer in Oracle(catalog.ops[case.op], case, device).hard():
        device.load("hard", answer.contents)
        bad.append([found.bad_count for found in device.verify([Check(sound), Check(broken)], "hard")])
    assert not any(of_sound for of_sound, _ in bad) and any(of_broken for _, of_broken in bad)
