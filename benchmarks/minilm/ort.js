// onnxruntime-web on WebGPU. A `run(batch)` goes from lists of ids to the last hidden state on the host.

import { WIDTH } from "./example/model.js";
import { polled, readerOf } from "./example/readback.js";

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
  return { ort, session, device: await ort.env.webgpu.device };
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

/** One session for all sizes, as the example has one model. `runPolled` adds the example's polling. */
export async function anySize(build, model) {
  const { ort, session, device } = await open(build, model);
  const run = async (batch) => {
    const { dims, inputs } = inputsOf(batch);
    const feeds = Object.fromEntries(inputs.map(([name, values]) => [name, new ort.Tensor("int64", values, dims)]));
    return byText((await session.run(feeds)).last_hidden_state.data, batch);
  };
  return { run, runPolled: (batch) => polled(device, run(batch)) };
}

/** Graph capture needs a session for each size, and leaves the read-back to its user. It gets the example's. */
export async function captured(build, model, dims) {
  const { ort, session, device } = await open(build, model, {
    enableGraphCapture: true,
    preferredOutputLocation: "gpu-buffer",
    freeDimensionOverrides: { batch_size: dims[0], sequence_length: dims[1] },
  });
  const input = () => {
    const size = Math.ceil((dims[0] * dims[1]) / 2) * 16;
    const buffer = device.createBuffer({ size, usage: GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_SRC | GPUBufferUsage.COPY_DST });
    return ort.Tensor.fromGpuBuffer(buffer, { dataType: "int64", dims });
  };
  const feeds = Object.fromEntries(session.inputNames.map((name) => [name, input()]));
  let read;
  const run = async (batch) => {
    for (const [name, values] of inputsOf(batch).inputs) device.queue.writeBuffer(feeds[name].gpuBuffer, 0, values);
    const { gpuBuffer, size } = (await session.run(feeds)).last_hidden_state;
    // Every replay writes the buffer of the first run.
    read ??= readerOf(device, gpuBuffer);
    return byText((await read(device.createCommandEncoder(), size * 4)).subarray(0, size), batch);
  };
  return { run };
}
