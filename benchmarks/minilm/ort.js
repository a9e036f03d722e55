// onnxruntime-web on WebGPU. Each function gives `run(batch)`, from lists of ids to the last hidden state on the host.

import { WIDTH } from "./example/model.js";

// The first two have the provider in C++, and the third the older one in JavaScript.
const BUILDS = { jspi: "ort.jspi.min.mjs", asyncify: "ort.webgpu.min.mjs", jsep: "ort.min.mjs" };
const models = new Map();

async function open(build, model, options) {
  const ort = await import(`./ort/${BUILDS[build]}`);
  // Only arithmetic on shapes runs on the CPU, and idle threads would spin beside the other contenders.
  ort.env.wasm.numThreads = 1;
  ort.env.logLevel = "error";
  if (!models.has(model)) models.set(model, await (await fetch(`${model}.onnx`)).arrayBuffer());
  const session = await ort.InferenceSession.create(new Uint8Array(models.get(model)), {
    executionProviders: [{ name: "webgpu", validationMode: "wgpuOnly" }],
    graphOptimizationLevel: "all",
    ...options,
  });
  return { ort, session };
}

function inputsOf(batch) {
  const length = Math.max(...batch.map((text) => text.length));
  const [input_ids, attention_mask, token_type_ids] = [0, 1, 2].map(() => new BigInt64Array(batch.length * length));
  batch.forEach((text, index) => {
    text.forEach((id, position) => (input_ids[index * length + position] = BigInt(id)));
    attention_mask.fill(1n, index * length, index * length + text.length);
  });
  return { dims: [batch.length, length], inputs: Object.entries({ input_ids, attention_mask, token_type_ids }) };
}

function byText(values, batch) {
  const stride = values.length / batch.length;
  return batch.map((text, index) => values.subarray(index * stride, index * stride + text.length * WIDTH));
}

/** One session for all sizes, as the example has one model. */
export async function anySize(build, model) {
  const { ort, session } = await open(build, model);
  const run = async (batch) => {
    const { dims, inputs } = inputsOf(batch);
    const feeds = Object.fromEntries(inputs.map(([name, values]) => [name, new ort.Tensor("int64", values, dims)]));
    return byText((await session.run(feeds)).last_hidden_state.data, batch);
  };
  return { run };
}

/** Graph capture needs a session for each size, with its inputs and output in buffers that stay. */
export async function captured(build, model, dims) {
  const { ort, session } = await open(build, model, {
    enableGraphCapture: true,
    preferredOutputLocation: "gpu-buffer",
    freeDimensionOverrides: { batch_size: dims[0], sequence_length: dims[1] },
  });
  const device = await ort.env.webgpu.device;
  const { STORAGE, COPY_SRC, COPY_DST, MAP_READ } = GPUBufferUsage;
  const tensor = (dataType, bytes, dims) => {
    const size = Math.ceil(dims.reduce((a, b) => a * b, bytes) / 16) * 16;
    return ort.Tensor.fromGpuBuffer(device.createBuffer({ size, usage: STORAGE | COPY_SRC | COPY_DST }), { dataType, dims });
  };
  const feeds = Object.fromEntries(session.inputNames.map((name) => [name, tensor("int64", 8, dims)]));
  const output = tensor("float32", 4, [...dims, WIDTH]);
  const host = new Float32Array(output.size);
  const staging = device.createBuffer({ size: host.byteLength, usage: MAP_READ | COPY_DST });
  const run = async (batch) => {
    for (const [name, values] of inputsOf(batch).inputs) device.queue.writeBuffer(feeds[name].gpuBuffer, 0, values);
    await session.run(feeds, { last_hidden_state: output });
    const encoder = device.createCommandEncoder();
    encoder.copyBufferToBuffer(output.gpuBuffer, 0, staging, 0, staging.size);
    device.queue.submit([encoder.finish()]);
    await staging.mapAsync(GPUMapMode.READ);
    host.set(new Float32Array(staging.getMappedRange()));
    staging.unmap();
    return byText(host, batch);
  };
  return { run, release: () => session.release() };
}
