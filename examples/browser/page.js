const $ = (selector) => document.querySelector(selector);
// By dtype, its bits and what shows its values. Those of 4 bits are shown as bytes, two to each.
const DTYPES = {
  float32: [32, Float32Array],
  float16: [16, globalThis.Float16Array],
  int32: [32, Int32Array],
  uint32: [32, Uint32Array],
  int64: [64, BigInt64Array],
  int8: [8, Int8Array],
  uint8: [8, Uint8Array],
  bool: [8, Uint8Array],
  int4: [4, Uint8Array],
  uint4: [4, Uint8Array],
};
const byteLength = ({ dtype, shape }) => Math.ceil(shape.reduce((a, b) => a * b, DTYPES[dtype][0]) / 8);

/** All that a user of a bundle has to do: prepare a call, fill its buffers, run it and read the outputs. */
async function run(bundle, device, call) {
  const kernel = await bundle.prepare(device, call);
  const { COPY_SRC, COPY_DST } = GPUBufferUsage;
  const buffers = {};
  for (const [name, size] of Object.entries(kernel.byteLengths)) {
    buffers[name] = device.createBuffer({ size, usage: kernel.usages[name] | COPY_SRC | COPY_DST });
  }
  try {
    for (const [name, tensor] of Object.entries(kernel.inputs)) {
      const padded = new Uint8Array(kernel.byteLengths[name]);
      padded.set(new Uint8Array(await inputBytes(name, tensor)));
      device.queue.writeBuffer(buffers[name], 0, padded);
    }
    await kernel.bind(buffers).run();

    const outputs = {};
    for (const [name, tensor] of Object.entries(kernel.outputs)) {
      outputs[name] = typed(tensor, await read(device, buffers[name], byteLength(tensor)));
    }
    return { kernel, outputs };
  } finally {
    for (const held of [kernel, ...Object.values(buffers)]) held.destroy();
  }
}

async function read(device, buffer, length) {
  const readback = device.createBuffer({ size: buffer.size, usage: GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST });
  try {
    const encoder = device.createCommandEncoder();
    encoder.copyBufferToBuffer(buffer, 0, readback, 0, buffer.size);
    device.queue.submit([encoder.finish()]);
    await readback.mapAsync(GPUMapMode.READ);
    return readback.getMappedRange().slice(0, length);
  } finally {
    readback.destroy();
  }
}

function typed({ dtype }, bytes) {
  const [, Values] = DTYPES[dtype];
  if (!Values) throw new Error(`this browser has no arrays of ${dtype}`);
  return new Values(bytes);
}

async function inputBytes(name, tensor) {
  const [file] = $("form").elements[`input-${name}`].files;
  const size = byteLength(tensor);
  if (!file) {
    // Integers may be indices, and 0 is the one that is always valid.
    const zeros = new ArrayBuffer(size);
    return tensor.dtype.startsWith("float") ? typed(tensor, zeros).map(Math.random).buffer : zeros;
  }
  if (file.size !== size) throw new Error(`${file.name} has ${file.size} bytes; the input ${name} takes ${size}`);
  return file.arrayBuffer();
}

/** In a range, a size may be a name, or an operator and its operands. */
function sizeText(size) {
  return Array.isArray(size) ? `(${size.slice(1).map(sizeText).join(` ${size[0]} `)})` : size;
}

function showInputs(call) {
  const labels = Object.entries(call.inputs).map(([name, { dtype, shape }]) => {
    const label = document.createElement("label");
    const field = Object.assign(document.createElement("input"), { type: "file", name: `input-${name}` });
    label.append(`${name}: ${dtype}[${shape.map(sizeText)}] `, field);
    return label;
  });
  const sizes = Object.entries(call.dims).map(([name, [min, max]]) => {
    const label = document.createElement("label");
    const field = Object.assign(document.createElement("input"), { type: "number", name: `size-${name}`, min, max, value: min });
    label.append(`${name}, from ${min} to ${max}: `, field);
    return label;
  });
  $("#inputs").replaceChildren(...sizes, ...labels);
}

function showResult({ kernel, outputs }) {
  const { adapter, choice, match, plan, skipped } = kernel;
  $("#result").textContent = [
    `plan: ${adapter ? `for ${adapter.name} in ${adapter.engine}, of the same ${match}` : "the fallback"} (${choice.source})`,
    ...(choice.basis ? [`basis: ${choice.basis}`] : []),
    ...(choice.has_reference ? [] : ["not verified: its kernel has no reference"]),
    ...skipped.map((reason) => `passed over: ${reason}`),
    `config: ${JSON.stringify(choice.config)}`,
    `passes: ${plan.passes.length}`,
    ...Object.entries(outputs).map(([name, values]) => `${name}: ${Array.from(values.subarray(0, 8), short).join(", ")}`),
  ].join("\n");
  for (const [name, values] of Object.entries(outputs)) {
    const link = { href: URL.createObjectURL(new Blob([values])), download: `${name}.bin`, text: `Download ${name}` };
    $("#downloads").append(Object.assign(document.createElement("a"), link), " ");
  }
}

function short(value) {
  return typeof value === "bigint" || Number.isInteger(value) ? value : value.toPrecision(6);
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
    cases.map(({ name, dims, inputs, outputs, attrs }) => ({ op, name, dims, inputs, outputs, attrs })),
  );
  const chosen = () => calls[$("#case").selectedIndex];
  for (const { op, name } of calls) $("#case").add(new Option(`${op}/${name}`));
  $("#case").onchange = () => showInputs(chosen());
  showInputs(chosen());

  $("form").onsubmit = async (event) => {
    event.preventDefault();
    for (const link of $("#downloads").children) URL.revokeObjectURL(link.href);
    $("#error").textContent = $("#result").textContent = $("#downloads").textContent = "";
    $("button").disabled = true;
    const sizes = Object.keys(chosen().dims).map((name) => [name, $("form").elements[`size-${name}`].valueAsNumber]);
    await run(bundle, device, { ...chosen(), sizes: Object.fromEntries(sizes) }).then(showResult, showError);
    $("button").disabled = false;
  };
  $("button").disabled = false;
}

main().catch(showError);
