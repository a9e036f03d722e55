"""How much of real models `tuner import` covers: the table in docs/benchmarks/import.md.

    python -m benchmarks.coverage [--models DIR] [--exporters BIN]

It downloads the models from the Hugging Face hub, and has ONNX Runtime optimize and quantize MiniLM. Three
have no ONNX file there, and are exported with the tools in BIN. Those need an environment of their own:

    python -m venv exporters && exporters/bin/pip install optimum-onnx onnx-ir 'onnxruntime-genai==0.11.*'
"""

import argparse
import logging
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.optimizer import optimize_model
from platformdirs import user_cache_path

from benchmarks.record import Results
from tuner import Tuner
from tuner.kernel.interface import Arrays
from tuner.onnx.report import Given, ImportReport

MINILM = "Xenova/all-MiniLM-L6-v2"
ENCODING: Mapping[str, Given] = {"batch_size": (1, 32), "sequence_length": (1, 256)}
DECODING: Mapping[str, Given] = {
    "batch_size": 1,
    "sequence_length": (1, 128),
    "past_sequence_length": (0, 512),
}
IMAGES: Mapping[str, Given] = {"batch_size": (1, 8), "num_channels": 3, "height": 224, "width": 224}
AUDIO: Mapping[str, Given] = {"batch_size": 1, "feature_size": 80, "encoder_sequence_length": 3000}

Make = Callable[[Path], object]
"""Writes a model to this file."""


@dataclass(frozen=True)
class Subject:
    title: str
    path: Path | None
    """None where it could not be exported."""
    dims: Mapping[str, Given] | None = None
    inputs: Arrays | None = None


def _optimized_by_a_session(source: Path) -> Make:
    def make(path: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.optimized_model_filepath, options.log_severity_level = str(path), 3
        onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])

    return make


def _fused(source: Path) -> Make:
    return lambda path: optimize_model(str(source), "bert", opt_level=0).save_model_to_file(str(path))


def _in_four_bits(source: Path) -> Make:
    def make(path: Path) -> None:
        quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32, is_symmetric=True)
        quantizer.process()
        quantizer.model.save_model_to_file(str(path))

    return make


def _speech_inputs() -> Arrays:
    """The tokens decide how long the speech is."""
    draws = np.random.default_rng(0)
    style = draws.normal(0, 0.1, (1, 256)).astype("float32")
    return {"input_ids": draws.integers(1, 150, (1, 50)), "style": style, "speed": np.ones(1, "float32")}


def subjects(folder: Path, exporters: Path | None) -> list[Subject]:
    def hub(repository: str, name: str = "model") -> Path:
        return Path(hf_hub_download(repository, f"onnx/{name}.onnx"))

    def made(name: str, make: Make) -> Path:
        if not (path := folder / name / "model.onnx").exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            make(path)
        return path

    def exported(name: str, program: str, arguments: str) -> Path | None:
        def make(path: Path) -> None:
            if exporters:
                command = [
                    str(exporters.absolute() / program),
                    *arguments.split(),
                    str(path.parent.absolute()),
                ]
                subprocess.run(command, check=True, cwd=folder, stdout=subprocess.DEVNULL)

        return path if (path := made(name, make)).exists() else None

    plain = hub(MINILM)
    optimized, fused = made("optimized", _optimized_by_a_session(plain)), made("fused", _fused(plain))
    optimum = "export onnx -m {} --task {}"
    builder = "-m onnxruntime_genai.models.builder -m {} -p int4 -e cpu --extra_options hf_token=false -o"
    return [
        Subject("all-MiniLM-L6-v2", plain, ENCODING),
        Subject("its `model_quantized`", hub(MINILM, "model_quantized"), ENCODING),
        Subject("optimized by a session", optimized, ENCODING),
        Subject("that in 4 bits", made("optimized-q4", _in_four_bits(optimized)), ENCODING),
        Subject("fused by `transformers.optimizer`", fused, ENCODING),
        Subject("that in 4 bits", made("fused-q4", _in_four_bits(fused)), ENCODING),
        Subject(
            "distilgpt2",
            exported(
                "gpt2", "optimum-cli", optimum.format("distilbert/distilgpt2", "text-generation-with-past")
            ),
            DECODING,
        ),
        Subject(
            "SmolLM2-135M in 4 bits, with GroupQueryAttention",
            exported("smol", "python", builder.format("HuggingFaceTB/SmolLM2-135M-Instruct")),
            {**DECODING, "total_sequence_length": "past_sequence_length + sequence_length"},
        ),
        Subject("whisper-tiny's encoder", hub("Xenova/whisper-tiny", "encoder_model"), AUDIO),
        Subject(
            "ResNet-50",
            exported("resnet", "optimum-cli", optimum.format("microsoft/resnet-50", "image-classification")),
            IMAGES,
        ),
        Subject("Kokoro-82M", hub("onnx-community/Kokoro-82M-v1.0-ONNX"), inputs=_speech_inputs()),
    ]


def _missing(report: ImportReport) -> str:
    ops = dict.fromkeys(row.op.rpartition(".")[2] for row in report.uncovered if not row.is_free)
    return ", ".join(list(ops)[:3])


def _row(subject: Subject) -> list[object]:
    if subject.path is None:
        return [subject.title, None, None, None, "left out: give --exporters"]
    with tempfile.TemporaryDirectory() as out:
        report = Tuner().import_model(subject.path, out, dims=subject.dims, inputs=subject.inputs)
    return [subject.title, report.arithmetic, report.bytes, report.cases, _missing(report)]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    cache = user_cache_path("tuner") / "models"
    parser.add_argument("--models", type=Path, default=cache, help="where the models that it makes are kept")
    parser.add_argument("--exporters", type=Path, help="the bin folder of the exporters' environment")
    results = Results(parser, "benchmarks.coverage", on_gpu=False)
    options = results.options
    logging.disable(logging.WARNING)
    rows = list(map(_row, subjects(options.models, options.exporters)))
    results.add(
        "import", ("model", "arithmetic", "bytes", "cases", "the most costly of what is missing"), rows
    )


if __name__ == "__main__":
    main()
