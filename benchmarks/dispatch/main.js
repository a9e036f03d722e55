// Times a small kernel's dispatches through the bundle beside this file, and the same ones written by hand.

import { loadBundle } from "./tuner.js";

const [STORAGE, UNIFORM, COPY_DST] = [0x80, 0x40, 0x8];
const SIZES = { T: 16 };

function median(values) {
  return values.sort((a, b) => a - b)[values.length >> 1];
}

/** The Kernel's only pass, with nothing of the module's left in it. */
async function byHand(device, kernel, buffers, shaders) {
  const [{ shader, entry_point: entryPoint, constants, bindings, grid: [x, y, z] }] = kernel.plan.passes;
  const module = device.createShaderModule({ code: shaders[shader].join("\n") });
  const pipeline = await device.createComputePipelineAsync({ layout: "auto", compute: { module, entryPoint, constants } });
  const entries = bindings.map(({ index, buffer, values }) => {
    if (values === null) return { binding: index, resource: { buffer: buffers[buffer], size: kernel.byteLengths[buffer] } };
    const uniform = device.createBuffer({ size: values.length / 2, usage: UNIFORM | COPY_DST });
    device.queue.writeBuffer(uniform, 0, Uint8Array.from(values.match(/../g), (pair) => parseInt(pair, 16)));
    return { binding: index, resource: { buffer: uniform } };
  });
  const group = device.createBindGroup({ layout: pipeline.getBindGroupLayout(0), entries });
  return (pass) => {
    pass.setPipeline(pipeline);
    pass.setBindGroup(0, group);
    pass.dispatchWorkgroups(x, y, z);
  };
}

/** For each way: its name, and the µs a dispatch that its JavaScript takes, and that pass until the GPU is done. */
export async function measure(gpu, read, { dispatches, rounds }) {
  const bundle = await loadBundle(undefined, { gpu, read });
  const adapter = await gpu.requestAdapter({ powerPreference: "high-performance" });
  const device = await adapter.requestDevice(bundle.deviceDescriptor(adapter));
  device.pushErrorScope("validation");
  const [[op, { cases: [{ inputs, dims }], shaders }]] = Object.entries(bundle.manifest.ops);
  const range = await bundle.prepare(device, { op, inputs });
  const buffers = {};
  for (const [name, size] of Object.entries(range.byteLengths)) buffers[name] = device.createBuffer({ size, usage: STORAGE });

  const kernel = range.at(SIZES);
  const bound = kernel.bind(buffers);
  let count = 0;
  // These come round again only after `at` has forgotten them.
  const nextSize = () => 1 + (count++ % dims.T[1]);
  const callAt = (T) => {
    const sized = ([name, { dtype, shape }]) => [name, { dtype, shape: shape.map((size) => (size === "T" ? T : size)) }];
    return { op, inputs: Object.fromEntries(Object.entries(inputs).map(sized)) };
  };
  const ways = Object.entries({
    "by hand": await byHand(device, kernel, buffers, JSON.parse(await read(new URL(shaders, import.meta.url)))),
    "bound.encode": (pass) => bound.encode(pass),
    "kernel.encode": (pass) => kernel.encode(pass, buffers),
    "a new size, by at": (pass) => range.at({ T: nextSize() }).encode(pass, buffers),
    "a new size, by prepared": (pass) => bundle.prepared(device, callAt(nextSize())).encode(pass, buffers),
  }).map(([name, encode]) => ({ name, encode, script: [], wall: [] }));

  // The first round warms up. Each way follows each other one, so that none always pays for another's garbage.
  for (let round = 0; round <= rounds; round++) {
    const order = ways.map((_, place) => ways[(place * (1 + (round % (ways.length - 1)))) % ways.length]);
    for (const { encode, script, wall } of order) {
      const start = performance.now();
      const encoder = device.createCommandEncoder();
      const pass = encoder.beginComputePass();
      for (let done = 0; done < dispatches; done++) encode(pass);
      pass.end();
      const encoded = performance.now();
      device.queue.submit([encoder.finish()]);
      await device.queue.onSubmittedWorkDone();
      if (round) script.push(encoded - start);
      if (round) wall.push(performance.now() - start);
    }
  }
  const error = await device.popErrorScope();
  if (error) throw new Error(error.message);
  const each = (times) => (1000 * median(times)) / dispatches;
  return { vendor: adapter.info.vendor, rows: ways.map(({ name, script, wall }) => [name, each(script), each(wall)]) };
}

export async function main(counts, report) {
  await report(await measure(navigator.gpu, async (url) => (await fetch(url)).text(), counts));
}
