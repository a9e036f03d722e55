"""The MiniLM example beside onnxruntime-web, in one Chrome: from ids to the last hidden state on the host."""

import argparse
import statistics
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.common import table
from benchmarks.in_chrome import below, reports
from benchmarks.minilm.files import EXAMPLE, ONNX, fused, model_file
from benchmarks.minilm.wait import tuned_bundle

HERE = Path(__file__).parent
BUILDS, MODELS = ("jspi", "asyncify", "jsep"), ("plain", "fused", "fused-but-attention")
PEERS = {
    "ort": "One session for all sizes",
    "polled": "The same, with the example's polling",
    "captured": "With graph capture, and the example's read-back",
}


def size(text: str) -> tuple[int, int]:
    batch, length = map(int, text.split("x"))
    if not (1 <= batch <= 32 and 1 <= length <= 256):
        raise argparse.ArgumentTypeError("the example takes 1x1 to 32x256")
    return batch, length


def summarize(results: list[dict[str, Any]]) -> None:
    def lead(result: dict[str, Any], peer: str) -> float:
        return float(result[peer]["ms"] / result["example"]["ms"])

    def rows(peer: str) -> list[tuple[object, ...]]:
        return [
            (
                "x".join(map(str, one["size"])),
                *(float(one[who]["ms"]) for who in ("example", peer)),
                lead(one, peer),
                *(float(one[who]["firstMs"]) for who in ("example", peer)),
                f"{one[peer]['difference']:.0e}",
                one[peer]["name"],
            )
            for one in results
            if peer in one
        ]

    times = "example ms", "ORT ms", "lead", "example's first call", "ORT's first call"
    for peer, title in PEERS.items():
        if leads := [lead(one, peer) for one in results if peer in one]:
            mean = statistics.geometric_mean(leads)
            print(f"\n{title}: the geometric mean of the leads is {mean:.2f}, the least {min(leads):.2f}\n")
            table(("size", *times, "largest difference", "ORT's form"), rows(peer))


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
    options = parser.parse_args()
    if not options.ort.is_dir():
        raise SystemExit(f"onnxruntime-web is not in {options.ort}: run `npm install` in {HERE}")
    if options.bundle and not (options.bundle / "manifest.json").is_file():
        raise SystemExit(f"{options.bundle} is not a bundle: it has no manifest.json")

    with tempfile.TemporaryDirectory() as name:
        folder, plain = Path(name), model_file(ONNX, options.model)
        files = {"model.safetensors": model_file("model.safetensors", options.model), "plain.onnx": plain}
        for form in {*options.models} - {"plain"}:
            files[f"{form}.onnx"] = fused(plain, folder / f"{form}.onnx", attention=form == "fused")
        bundle = options.bundle or tuned_bundle(EXAMPLE / "specs", folder, options.engine)
        files |= below("", HERE, "*.js") | below("example/", EXAMPLE, "*.js")
        files |= below("bundle/", bundle) | below("ort/", options.ort)
        results = []
        chosen = {key: getattr(options, key) for key in ("sizes", "builds", "models", "rounds")}
        for message in reports(files, chosen):
            if "note" in message:
                print(message["note"], flush=True)
            else:
                results.append(message)
                times = (f"{who} {message[who]['ms']:.2f} ms" for who in message if who != "size")
                print(f"{'x'.join(map(str, message['size']))}: {', '.join(times)}", flush=True)
    summarize(results)


if __name__ == "__main__":
    main()
