"""How long plain MiniLM takes to import and tune over its ranges, and the size of its bundle."""

import argparse
import gzip
import io
import tarfile
import tempfile
from pathlib import Path

from benchmarks.common import seconds, timed
from benchmarks.minilm.files import ONNX, model_file
from benchmarks.record import Results


def gzipped_kb(bundle: Path) -> tuple[float, float]:
    """Of all its files, each compressed alone as a web server sends them, and of one archive."""
    alone = sum(len(gzip.compress(path.read_bytes())) for path in bundle.rglob("*") if path.is_file())
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        archive.add(bundle, "bundle")
    return alone / 1000, len(packed.getvalue()) / 1000


def tuned_bundle(specs: Path, folder: Path, results: Results, name: str) -> Path:
    """Tunes with empty shader caches and exports. What that took becomes the table `name`."""
    engine = results.options.engine
    db, bundle = ("--db", folder / "tuner.db"), folder / "bundle"
    study = timed("tuner", "study", "--spec", specs, "--all", "--engine", engine, "--json", *db, cold=True)
    export = timed("tuner", "export", "--out", bundle, *db)
    shaders = len(list(bundle.glob("shaders/*")))
    sizes = [f"{size_kb:.0f} kB" for size_kb in gzipped_kb(bundle)]
    results.add(
        name,
        ("engine", "cases", "study", "export", "shaders", "each file gzipped", "as .tar.gz"),
        [(engine, len(study.json), seconds(study.seconds), seconds(export.seconds), shaders, *sizes)],
    )
    return bundle


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", default="wgpu")
    parser.add_argument("--model", type=Path, help=f"a folder with {ONNX}")
    parser.add_argument("--batch", default="1..32")
    parser.add_argument("--length", default="1..256")
    results = Results(parser, "benchmarks.minilm.wait")
    options = results.options
    dims = "--dim", f"batch_size={options.batch}", "--dim", f"sequence_length={options.length}"
    with tempfile.TemporaryDirectory() as name:
        specs = Path(name, "specs")
        done = timed("tuner", "import", model_file(ONNX, options.model), "--out", specs, *dims)
        print(f"The import took {done.seconds:.1f} s.\n", flush=True)
        tuned_bundle(specs, Path(name), results, "minilm-wait")


if __name__ == "__main__":
    main()
