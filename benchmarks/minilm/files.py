"""The model's files, from the model hub or from a folder."""

from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples/minilm"
ONNX = "onnx/model.onnx"


def model_file(name: str, folder: Path | None = None) -> Path:
    if folder:
        if not (folder / name).is_file():
            raise SystemExit(f"{folder} has no {name}")
        return folder / name
    from huggingface_hub import hf_hub_download

    publisher = "Xenova" if name == ONNX else "sentence-transformers"
    return Path(hf_hub_download(f"{publisher}/all-MiniLM-L6-v2", name))


def fused(model: Path, out: Path, *, attention: bool) -> Path:
    """As ONNX Runtime's optimizer for transformers leaves it. That fuses more than a session does."""
    from onnxruntime.transformers.optimizer import FusionOptions, optimize_model

    fusions = FusionOptions("bert")
    fusions.enable_attention = attention
    # Its WebGPU provider lacks that op, which would then run on the CPU.
    fusions.enable_embed_layer_norm = False
    optimize_model(str(model), "bert", 12, 384, fusions, opt_level=0).save_model_to_file(str(out))
    return out
