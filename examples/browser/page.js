const $ = (selector) => document.querySelector(selector);
const ARRAYS = { float32: Float32Array, float16: globalThis.Float16Array };
const count = (tensor) => tensor.shape.reduce((a, b) => a * b, 1);

/** All that a user of a bundle has to do: prepare a call, fill its buffers, run it and read the output. */
async function run(bundle, device, call) {
  const kernel = await bundle.prepare(device, call);
  const [[outputName, output]] = Object.entries(kernel.entry.outputs);
  const { STORAGE, COPY_SRC, COPY_DST, MAP_READ } = GPUBufferUsage;
  const buffers = {};
  for (const [name, size] of Object.entries(kernel.byteLengths)) {
    buffers[name] = device.createBuffer({ size, usage: STORAGE | COPY_SRC | COPY_DST });
  }
  const readback = device.createBuffer({ size: buffers[outputName].size, usage: MAP_READ | COPY_DST });
  try {
    for (const [name, tensor] of Object.entries(call.inputs)) {
      const padded = new Uint8Array(kernel.byteLengths[name]);
      padded.set(new Uint8Array(await inputBytes(name, tensor)));
      device.queue.writeBuffer(buffers[name], 0, padded);
    }
    await kernel.run(buffers);

    const encoder = device.createCommandEncoder();
    encoder.copyBufferToBuffer(buffers[outputName], 0, readback, 0, readback.size);
    device.queue.submit([encoder.finish()]);
    await readback.mapAsync(GPUMapMode.READ);
    const values = new ARRAYS[output.dtype](readback.getMappedRange(), 0, count(output)).slice();
    return { kernel, outputName, values };
  } finally {
    for (const held of [kernel, readback, ...Object.values(buffers)]) held.destroy();
  }
}

async function inputBytes(name, tensor) {
  const Values = ARRAYS[tensor.dtype];
  if (!Values) throw new Error(`this browser has no arrays of ${tensor.dtype}`);
  const [file] = $("form").elements[`input-${name}`].files;
  if (!file) return new Values(count(tensor)).map(Math.random).buffer;
  const size = count(tensor) * Values.BYTES_PER_ELEMENT;
  if (file.size !== size) throw new Error(`${file.name} has ${file.size} bytes; the input ${name} takes ${size}`);
  return file.arrayBuffer();
}

function showInputs(call) {
  const labels = Object.entries(call.inputs).map(([name, { dtype, shape }]) => {
    const label = document.createElement("label");
    const field = Object.assign(document.createElement("input"), { type: "file", name: `input-${name}` });
    label.append(`${name}: ${dtype}[${shape}] `, field);
    return label;
  });
  $("#inputs").replaceChildren(...labels);
}

function showResult({ kernel, outputName, values }) {
  const { adapter, choice, match, plan, skipped } = kernel;
  $("#result").textContent = [
    `plan: ${adapter ? `for ${adapter.name}, of the same ${match}` : "the fallback"} (${choice.source})`,
    ...skipped.map((reason) => `passed over: ${reason}`),
    `config: ${JSON.stringify(choice.config)}`,
    `passes: ${plan.passes.length}`,
    `${outputName}: ${Array.from(values.subarray(0, 8), (value) => value.toPrecision(6)).join(", ")}`,
  ].join("\n");
  URL.revokeObjectURL($("#download").href);
  const href = URL.createObjectURL(new Blob([values]));
  Object.assign($("#download"), { href, download: `${outputName}.bin`, hidden: false });
}

function showError(error) {
  $("#error").textContent = error.message;
}

async function main() {
  const { loadBundle } = await import("./bundle/tuner.js").catch(() => {
    throw new Error("There is no bundle yet. Run: tuner export --out examples/browser/bundle");
  });
  const bundle = await loadBundle();
  const adapter = await navigator.gpu?.requestAdapter({ powerPreference: "high-performance" });
  if (!adapter) throw new Error("This browser offers no WebGPU adapter.");
  const device = await adapter.requestDevice(bundle.deviceDescriptor(adapter));

  const calls = Object.entries(bundle.manifest.ops).flatMap(([op, { cases }]) =>
    cases.map(({ name, inputs, attrs }) => ({ op, name, inputs, attrs })),
  );
  const chosen = () => calls[$("#case").selectedIndex];
  for (const { op, name } of calls) $("#case").add(new Option(`${op}/${name}`));
  $("#case").onchange = () => showInputs(chosen());
  showInputs(chosen());

  $("form").onsubmit = async (event) => {
    event.preventDefault();
    $("#error").textContent = $("#result").textContent = "";
    $("button").disabled = $("#download").hidden = true;
    await run(bundle, device, chosen()).then(showResult, showError);
    $("button").disabled = false;
  };
  $("button").disabled = false;
}

main().catch(showError);
