"""The MiniLM example beside onnxruntime-web, in one Chrome: from ids to the last hidden state on the host."""

import argparse
import statistics
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.common import times
from benchmarks.in_chrome import below, reports
from benchmarks.minilm.files import EXAMPLE, ONNX, fused, model_file
from benchmarks.minilm.wait import tuned_bundle
from benchmarks.record import Results

HERE = Path(__file__).parent
BUILDS, MODELS = ("jspi", "asyncify", "jsep"), ("plain", "fused", "fused-but-attention")
PEERS = {"ort": "as it is", "polled": "with polling", "captured": "with graph capture"}


def size(text: str) -> tuple[int, int]:
    batch, length = map(int, text.split("x"))
    if not (1 <= batch <= 32 and 1 <= length <= 256):
        raise argparse.ArgumentTypeError("the example takes 1x1 to 32x256")
    return batch, length


def summarize(found: list[dict[str, Any]], results: Results) -> None:
    by_size = {"x".join(map(str, one["size"])): one for one in found}
    leads = {
        peer: {size: one[peer]["ms"] / one["example"]["ms"] for size, one in by_size.items() if peer in one}
        for peer in PEERS
    }

    def beside(peer: str, size: str) -> tuple[object, object]:
        own = by_size[size].get(peer)
        return own and float(own["ms"]), times(leads[peer].get(size))

    header = [text for title in PEERS.values() for text in (f"ORT {title}, ms", f"lead, {title}")]
    rows: list[list[object]] = [
        [size, float(one["example"]["ms"]), *(cell for peer in PEERS for cell in beside(peer, size))]
        for size, one in by_size.items()
    ]
    means = [statistics.geometric_mean(own.values()) if own else None for own in leads.values()]
    rows.append(["geometric mean", None, *(cell for mean in means for cell in (None, times(mean)))])
    results.add("minilm", ("size", "example, ms", *header), rows)
    details = [
        (size, PEERS.get(who, who), own.get("name"), float(own["firstMs"]), f"{own['difference']:.0e}")
        for size, one in by_size.items()
        for who, own in one.items()
        if who not in ("size", "polled")
    ]
    results.add(
        "minilm-forms", ("size", "side", "ORT's form", "first call, ms", "largest difference"), details
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=size, default=[(1, 16), (1, 128), (8, 128), (32, 256)])
    parser.add_argument("--bundle", type=Path, help="without it, the example's specs are tuned first")
    parser.add_argument("--engine", default="wgpu", help="for that study")
    parser.add_argument("--model", type=Path, help=f"a folder with model.safetensors and {ONNX}")
    parser.add_argument("--ort", type=Path, default=HERE / "node_modules/onnxruntime-web/dist")
    parser.add_argument("--builds", nargs="+", choices=BUILDS, default=BUILDS)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--rounds", type=int, default=10)
    results = Results(parser, "benchmarks.minilm")
    options = results.options
    if not options.ort.is_dir():
        raise SystemExit(f"onnxruntime-web is not in {options.ort}: run `npm install` in {HERE}")
    if options.bundle and not (options.bundle / "manifest.json").is_file():
        raise SystemExit(f"{options.bundle} is not a bundle: it has no manifest.json")

    with tempfile.TemporaryDirectory() as name:
        folder, plain = Path(name), model_file(ONNX, options.model)
        files = {"model.safetensors": model_file("model.safetensors", options.model), "plain.onnx": plain}
        for form in {*options.models} - {"plain"}:
            files[f"{form}.onnx"] = fused(plain, folder / f"{form}.onnx", attention=form == "fused")
        bundle = options.bundle or tuned_bundle(EXAMPLE / "specs", folder, results, "minilm-example-wait")
        files |= below("", HERE, "*.js") | below("example/", EXAMPLE, "*.js")
        files |= below("bundle/", bundle) | below("ort/", options.ort)
        found = []
        chosen = {key: getattr(options, key) for key in ("sizes", "builds", "models", "rounds")}
        for message in reports(files, chosen):
            if "note" in message:
                print(message["note"], flush=True)
            else:
                found.append(message)
                each = (f"{who} {message[who]['ms']:.2f} ms" for who in message if who != "size")
                print(f"{'x'.join(map(str, message['size']))}: {', '.join(each)}", flush=True)
    summarize(found, results)


if __name__ == "__main__":
    main()
