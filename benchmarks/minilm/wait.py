"""How long plain MiniLM takes to import and tune over its ranges, and the size of its bundle."""

import argparse
import io
import tarfile
import tempfile
from pathlib import Path

from benchmarks.common import table, timed
from benchmarks.minilm.files import ONNX, model_file


def gzipped_bytes(bundle: Path) -> int:
    """Of the whole folder as one archive, with its loader, types and schema."""
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        archive.add(bundle, "bundle")
    return len(packed.getvalue())


def tuned_bundle(specs: Path, folder: Path, engine: str) -> Path:
    """Tunes with empty shader caches, exports, and prints what that took."""
    db, bundle = ("--db", folder / "tuner.db"), folder / "bundle"
    study = timed("tuner", "study", "--spec", specs, "--all", "--engine", engine, "--json", *db, cold=True)
    export = timed("tuner", "export", "--out", bundle, *db)
    shaders = len(list(bundle.glob("shaders/*")))
    row = engine, len(study.json), study.seconds, export.seconds, shaders, gzipped_bytes(bundle) / 1000
    table(("engine", "cases", "study s", "export s", "shaders", "kB gzipped"), [row])
    return bundle


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", default="wgpu")
    parser.add_argument("--model", type=Path, help=f"a folder with {ONNX}")
    parser.add_argument("--batch", default="1..32")
    parser.add_argument("--length", default="1..256")
    options = parser.parse_args()
    dims = "--dim", f"batch_size={options.batch}", "--dim", f"sequence_length={options.length}"
    with tempfile.TemporaryDirectory() as name:
        specs = Path(name, "specs")
        done = timed("tuner", "import", model_file(ONNX, options.model), "--out", specs, *dims)
        print(f"The import took {done.seconds:.1f} s.\n", flush=True)
        tuned_bundle(specs, Path(name), options.engine)


if __name__ == "__main__":
    main()
