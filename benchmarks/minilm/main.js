// Times the example and each form of onnxruntime-web, in turns, in one page.

import { loadBundle } from "./bundle/tuner.js";
import { loadModel } from "./example/model.js";
import { anySize, captured } from "./ort.js";

// Sums in f32 differ by about 1e-5 between runtimes. A contender that is further off does not count.
const TOLERANCE = 1e-3;
const CALLS_A_TURN = 8;
// A form this far behind the best has ops on the CPU, and at larger sizes would take seconds a call.
const HOPELESS = 2;
// It shows a form that ignores the mask.
const PADDED = [[101, 2057, 102], [101, 102]];

async function example() {
  const adapter = await navigator.gpu?.requestAdapter({ powerPreference: "high-performance" });
  if (!adapter) throw new Error("this browser offers no WebGPU");
  const bundle = await loadBundle();
  const device = await adapter.requestDevice(bundle.deviceDescriptor(adapter));
  const model = await loadModel(device, bundle, await (await fetch("model.safetensors")).arrayBuffer());
  const sources = new Set(Object.values(model.kernels).map(({ choice, match }) => `${choice.source} (${match})`));
  return { run: (batch) => model.run(batch), about: `${adapter.info.vendor}, Plans: ${[...sources].join(", ")}` };
}

/** No text is padded, so no contender can skip work. */
function batchOf([count, length], seed = 0) {
  const id = (index) => 1000 + (((index + seed) * 7919) % 29000);
  return Array.from({ length: count }, (_, text) => Array.from({ length }, (_, at) => id(text * length + at)));
}

async function timed(work) {
  const began = performance.now();
  const result = await work();
  return { ms: performance.now() - began, result };
}

const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

/** The first call's time, and the largest difference from the example. */
async function checked(contender, ours, batches) {
  let [firstMs, difference] = [null, 0];
  for (const batch of batches) {
    const { ms, result } = await timed(() => contender.run(batch));
    firstMs ??= ms;
    if (contender === ours) break;
    for (const [text, values] of (await ours.run(batch)).entries()) {
      values.forEach((value, at) => (difference = Math.max(difference, Math.abs(value - result[text][at]))));
    }
  }
  if (!(difference <= TOLERANCE)) throw new Error(`its output is ${difference} from the example's`);
  return { firstMs, difference };
}

/** Medians in ms. A turn's first call is not counted, since another contender has just had the caches. */
async function race(contenders, size, rounds) {
  const [batch, times] = [batchOf(size), contenders.map(() => [])];
  for (let round = 0; round < rounds; round++) {
    for (let turn = 0; turn < contenders.length; turn++) {
      const index = (round + turn) % contenders.length;
      await contenders[index].run(batch);
      for (let call = 0; call < CALLS_A_TURN; call++) times[index].push((await timed(() => contenders[index].run(batch))).ms);
    }
  }
  return times.map(median);
}

export async function main({ sizes, builds, models, rounds }, report) {
  const attempt = (what, work) => work().catch((error) => void report({ note: `${what} does not run: ${error?.message ?? error}` }));
  const ours = await example();
  await ours.run(PADDED);
  await report({ note: `${navigator.userAgent.match(/\w*Chrome\/\d+/)} on ${ours.about}` });

  let peers = [];
  for (const [build, model] of builds.flatMap((build) => models.map((model) => [build, model]))) {
    const name = `${build}, ${model}`;
    await attempt(name, async () => {
      const peer = { name, build, model, ...(await anySize(build, model)) };
      await checked(peer, ours, [PADDED]);
      peers.push(peer);
    });
  }

  const cannotCapture = new Set();
  for (const size of sizes) {
    // A second input shows a result that is left over from the first.
    const batches = [batchOf(size, 1), batchOf(size, 2)];
    const first = await checked(ours, ours, batches);
    const right = [];
    for (const peer of peers) {
      await attempt(`${peer.name} at ${size.join("x")}`, async () => right.push({ ...peer, ...(await checked(peer, ours, batches)) }));
    }
    if (!right.length) throw new Error("no form of onnxruntime-web gives the example's output");
    // One round ranks the forms. The fastest is timed afresh, so that luck in this round does not count.
    (await race(right, size, 1)).forEach((ms, index) => (right[index].ms = ms));
    right.sort((a, b) => a.ms - b.ms);
    await report({ note: `${size.join("x")}, one round: ${right.map(({ name, ms }) => `${name} ${ms.toFixed(1)} ms`).join("; ")}` });

    peers = peers.filter(({ name }) => !right.some((one) => one.name === name && one.ms > HOPELESS * right[0].ms));

    let replay;
    for (const { name, build, model } of right.filter(({ name }) => !cannotCapture.has(name))) {
      replay = await attempt(`graph capture (${name})`, async () => {
        const peer = { name, ...(await captured(build, model, size)) };
        return { ...peer, ...(await checked(peer, ours, batches)) };
      });
      if (replay) break;
      cannotCapture.add(name);
    }

    const finalists = {
      example: { ...ours, ...first },
      ort: right[0],
      polled: { ...right[0], run: right[0].runPolled },
      ...(replay && { captured: replay }),
    };
    const times = await race(Object.values(finalists), size, rounds);
    await report({ size, ...Object.fromEntries(Object.entries(finalists).map(([who, one], index) => [who, { ...one, ms: times[index] }])) });
  }
}
