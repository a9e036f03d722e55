"""The page of examples/minilm, in Chromium, against ONNX Runtime on the CPU. The model comes from the hub."""

import json
import shutil

import numpy as np
import onnxruntime
import pytest
from playwright.sync_api import expect

from benchmarks.minilm.files import EXAMPLE, ONNX, model_file
from tests.export.page import browser_at
from tests.export.support import ROOT
from tuner.api import Tuner

FILES = ("model.safetensors", "tokenizer.json", "tokenizer_config.json")
TIMEOUT_MS = 240_000
LOAD = """async () => {
    const bundle = await (await import("./bundle/tuner.js")).loadBundle();
    const adapter = await navigator.gpu.requestAdapter();
    const device = await adapter.requestDevice(bundle.deviceDescriptor(adapter));
    const file = await (await fetch("model/model.safetensors")).arrayBuffer();
    const model = await (await import("./model.js")).loadModel(device, bundle, file);
    device.createShaderModule = device.createComputePipeline = device.createComputePipelineAsync = () => {
        throw new Error("a new size compiled a shader");
    };
    return model;
}"""
READ = """async (sizes) => {
    const device = await (await navigator.gpu.requestAdapter()).requestDevice();
    const usage = GPUBufferUsage.COPY_SRC | GPUBufferUsage.COPY_DST;
    const source = device.createBuffer({ size: Math.max(...sizes), usage });
    const read = (await import("./readback.js")).readerOf(device, source);
    const same = [];
    for (const bytes of sizes) {
        const values = new Float32Array(bytes / 4).map((_, index) => bytes + index);
        device.queue.writeBuffer(source, 0, values);
        const host = await read(device.createCommandEncoder(), bytes);
        same.push(values.every((value, index) => value === host[index]));
    }
    return same;
}"""
RUN = "async (model, batch) => (await model.run(batch)).map((state) => Array.from(state))"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("minilm")
    shutil.copytree(EXAMPLE, folder, ignore=shutil.ignore_patterns("bundle", "node_*"), dirs_exist_ok=True)
    (folder / "node_modules").symlink_to(ROOT / "tests/js/node_modules")
    (folder / "model").mkdir()
    for name in FILES:
        shutil.copyfile(model_file(name), folder / "model" / name)
    with Tuner(folder / "tuner.db", spec=folder / "specs") as tuner:
        tuner.export(folder / "bundle")
    return folder


@pytest.fixture(scope="module")
def open_page(site):
    with browser_at(site) as (browser, address):

        def opened(before=lambda page: None):
            page = browser.new_page()
            page.set_default_timeout(TIMEOUT_MS)
            before(page)
            page.goto(f"{address}?model=model")
            return page

        yield opened


@pytest.fixture(scope="module")
def states_of():
    """ONNX Runtime's last hidden state of one text, which is thus never padded."""
    session = onnxruntime.InferenceSession(model_file(ONNX), providers=["CPUExecutionProvider"])

    def run(text):
        ids = np.array([text], np.int64)
        feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        return session.run(None, feeds)[0][0]

    return run


@pytest.fixture(scope="module")
def model(open_page):
    return open_page().evaluate_handle(LOAD)


@pytest.fixture(scope="module")
def loaded(open_page):
    page = open_page()
    # Once loaded, the page ranks its sample lines, which takes SwiftShader half a minute.
    page.eval_on_selector("#lines", "field => field.value = 'cat'")
    page.eval_on_selector("#query", "field => field.value = 'dog'")
    page.click("button")
    page.wait_for_selector("li, #error:not(:empty)")
    assert not page.text_content("#error")
    return page


def says(page, selector, text):
    expect(page.locator(selector)).to_contain_text(text, timeout=TIMEOUT_MS)


@pytest.mark.parametrize("lengths", [[1], [7], [16], [256], [9, 2, 33], [5, 33, 1], [2, 1] * 16], ids=str)
def test_the_last_hidden_state_is_onnx_runtimes(model, states_of, lengths):
    draw = np.random.default_rng(lengths)
    batch = [draw.integers(30522, size=length).tolist() for length in lengths]
    for text, state in zip(batch, model.evaluate(RUN, batch), strict=True):
        np.testing.assert_allclose(state, states_of(text).ravel(), rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("batch", "cause"),
    [
        ([], "1 to 32 texts"),
        ([[1]] * 33, "1 to 32 texts"),
        ([[]], "1 to 256 ids"),
        ([[30522]], "below 30522"),
    ],
)
def test_the_model_refuses_what_it_cannot_compute(model, batch, cause):
    with pytest.raises(Exception, match=cause):
        model.evaluate(RUN, batch)


def test_a_result_of_several_pieces_is_read_whole(open_page):
    with open_page() as page:
        assert page.evaluate(READ, [4, 2**20, 2**21 + 1536]) == [True] * 3


def test_the_page_ranks_typed_lines_by_onnx_runtimes_similarity(loaded, site, states_of):
    vocabulary = json.loads((site / "model/tokenizer.json").read_text("utf-8"))["model"]["vocab"]

    def embedding(text):
        mean = states_of([vocabulary[word] for word in ("[CLS]", *text.lower().split(), "[SEP]")]).mean(0)
        return mean / np.linalg.norm(mean)

    query, lines = "Dog", ["the stock market fell", "a small puppy", "cat"]
    loaded.fill("#lines", "\n\n".join(lines))
    loaded.fill("#query", query)
    scores = sorted(((embedding(query) @ embedding(line), line) for line in lines), reverse=True)
    expect(loaded.locator("li")).to_have_text([f"{a:.2f}{b}" for a, b in scores], timeout=TIMEOUT_MS)


def test_too_long_a_text_is_refused_and_the_page_goes_on(loaded):
    loaded.fill("#lines", "a " * 255)
    says(loaded, "#error", "it has 257 tokens, and the limit is 256")
    loaded.fill("#lines", "<i>a</i>")
    says(loaded, "ol", "<i>a</i>")
    assert not loaded.text_content("#error")


@pytest.mark.parametrize(
    ("path", "body", "message"),
    [
        ("bundle/tuner.js", None, "There is no bundle. Run `tuner export"),
        ("tokenizers.min.mjs", None, "Run `npm install`"),
        ("model.safetensors", None, "model/model.safetensors: HTTP status 404"),
        ("model.safetensors", b"<html>", "not a safetensors file"),
        ("model.safetensors", b"\2\0\0\0\0\0\0\0{}", "not all-MiniLM-L6-v2's"),
    ],
)
def test_a_missing_or_wrong_file_is_named(open_page, path, body, message):
    def answer(route):
        route.fulfill(status=200 if body else 404, body=body)

    with open_page(lambda page: page.route(f"**/{path}", answer)) as page:
        if path in FILES:
            page.click("button")
        says(page, "#error", message)


def test_a_browser_without_webgpu_is_told_so(open_page):
    with open_page(lambda page: page.add_init_script("delete Navigator.prototype.gpu")) as page:
        says(page, "#error", "no WebGPU")


def test_a_folder_is_read_and_a_cut_file_in_it_is_named(open_page, site, tmp_path):
    for name in FILES:
        with (site / "model" / name).open("rb") as file:
            (tmp_path / name).write_bytes(file.read(1_000_000))
    with open_page() as page:
        page.wait_for_selector("#folder")
        page.set_input_files("#folder", tmp_path)
        says(page, "#error", "cut short")
