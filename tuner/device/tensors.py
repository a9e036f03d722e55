"""One set of a case's tensors on the device, and the copies that keep runs from changing later ones."""

from collections.abc import Iterable, Mapping, Sequence

from tuner.device.checker import Checker
from tuner.device.gpu import Buffer, Gpu
from tuner.device.runs import Contents, Part
from tuner.device.stock import Stock
from tuner.model.strides import ceil_div

# WebGPU's default alignment of a binding's offset, which is also the strictest.
_ALIGNMENT_BYTES = 256


class Tensors:
    """`kept` are buffers that hold some parts already."""

    def __init__(
        self, gpu: Gpu, contents: Contents, kept: Mapping[Part, Buffer], stock: Stock | None = None
    ) -> None:
        self._gpu, self._contents = gpu, contents
        self._parts = parts = {
            part: kept.get(part) or (stock.buffer(contents, part) if stock else gpu.upload(data))
            for part, data in contents.parts.items()
        }
        self.own = {name: parts["input", name] for name in contents.inputs}
        self.own |= {
            name: gpu.buffer(size) for name, size in contents.outputs.items() if name not in self.own
        }
        self.in_place = [name for name in contents.outputs if name in contents.inputs]
        self.checker = Checker(gpu, self.own, contents.expectations, parts) if contents.expectations else None
        self._placements = [self.own]
        self._originals: dict[str, Buffer] = {}
        """The data of each input that some Plan can change."""
        self._rings: dict[tuple[int, int], dict[str, Buffer]] = {}
        self._spares: dict[tuple[str, int], Buffer] = {}

    def hand_over(self, contents: Contents) -> dict[Part, Buffer]:
        """Gives up the inputs that other contents share, as the sizes of a range share their weights."""
        return {
            ("input", name): self.own.pop(name)
            for name, data in contents.inputs.items()
            if contents is not self._contents
            and data is self._contents.inputs.get(name)
            and name not in self._originals
        }

    def free(self) -> None:
        groups = [*self._placements, self._originals, *self._rings.values()]
        checking = self.checker.buffers if self.checker else ()
        self._gpu.free(
            [*(one for group in groups for one in group.values()), *self._spares.values(), *checking]
        )

    def unchanged(self, part: Part) -> Buffer:
        """The buffer that has these bytes whatever has run, though not their padding."""
        kind, name = part
        return self._originals[name] if kind == "input" and name in self._originals else self._parts[part]

    def _copy_of(self, buffer: Buffer) -> Buffer:
        copy = self._gpu.buffer(buffer.size_bytes)
        self._gpu.copy(buffer.whole, copy.id, 0)
        return copy

    def protect(self, inputs: Iterable[str]) -> None:
        """Must precede any run that can change these."""
        for name in inputs:
            if name not in self._originals:
                self._originals[name] = self._copy_of(self.own[name])
                self._gpu.submit()
                if self.checker and name not in self.in_place:
                    self.checker.guard(name, self._originals[name])

    def restore(self) -> None:
        for name, original in self._originals.items():
            self._gpu.copy(original.whole, self.own[name].id, 0)

    def reset(self, word: int) -> None:
        """Gives the inputs their data, and starts their padding and the other outputs as `word`."""
        for name, data in self._contents.inputs.items():
            self._gpu.pad(self._originals.get(name) or self.own[name], data, word)
        self.restore()
        for name in self._contents.outputs:
            if name not in self.in_place:
                self._gpu.fill(self.own[name], word)

    def placed(self, placement: int) -> dict[str, Buffer]:
        """Copies the tensors until there is such a placement."""
        while len(self._placements) <= placement:
            self._placements.append({name: self._copy_of(one) for name, one in self.own.items()})
            self._gpu.submit()
        return self._placements[placement]

    def spares(self, inputs: Sequence[str], number: int) -> dict[str, Buffer]:
        """The copies of these inputs that have this number."""
        for name in inputs:
            if (name, number) not in self._spares:
                self._spares[name, number] = self._copy_of(self.own[name])
        self._gpu.submit()
        return {name: self._spares[name, number] for name in inputs}

    def size_bytes(self, names: Iterable[str]) -> int:
        return sum(self.own[name].size_bytes for name in names)

    def _stride_bytes(self, name: str) -> int:
        return ceil_div(self.own[name].size_bytes, _ALIGNMENT_BYTES) * _ALIGNMENT_BYTES

    def copies_within(self, size_bytes: int) -> int:
        """Of the tensors in place."""
        return max(1, size_bytes // sum(map(self._stride_bytes, self.in_place)))

    def ring(self, placement: int, count: int) -> list[dict[str, Buffer]]:
        """So many sets of the tensors, each with copies of its own of those in place. See `refresh`.

        A tensor's copies share a buffer, because dispatches that write different buffers may overlap.
        """
        if (placement, count) not in self._rings:
            self.protect(self.in_place)
            self._rings[placement, count] = {
                name: self._gpu.buffer(count * self._stride_bytes(name)) for name in self.in_place
            }
        return [
            self.placed(placement)
            | {
                name: Buffer(ring.id, self.own[name].size_bytes, number * self._stride_bytes(name))
                for name, ring in self._rings[placement, count].items()
            }
            for number in range(count)
        ]

    def refresh(self, sets: Iterable[dict[str, Buffer]], in_place: Sequence[str]) -> None:
        for buffers in sets:
            for name in in_place:
                self._gpu.copy(self._originals[name].whole, buffers[name].id, buffers[name].offset)
