// all-MiniLM-L6-v2, from token ids to the last hidden state. Every kernel comes from a bundle.

import { readerOf } from "./readback.js";
import { readSafetensors } from "./weights.js";

export const MAX_BATCH = 32;
export const MAX_LENGTH = 256;
export const WIDTH = 384;
const WIDE = 1536;
const HEADS = 12;
const LAYERS = 6;
const VOCABULARY = 30522;
const SIZES_KEPT = 64;

const f32 = (...shape) => ({ dtype: "float32", shape });
const i32 = (...shape) => ({ dtype: "int32", shape });
const [vector, rows, texts] = [f32(WIDTH), f32("N", WIDTH), f32("B", "T", WIDTH)];
const linear = (from, to) => ({
  op: "Gemm",
  inputs: { a: f32("N", from), b: f32(to, from), c: f32(to) },
  attrs: { transB: 1 },
});

// The cases of specs/. A batch has B texts of T tokens each, which makes N tokens.
const CALLS = {
  words: { op: "Gather", inputs: { data: f32(VOCABULARY, WIDTH), indices: i32("N") } },
  firstNorm: {
    op: "SkipLayerNormalization",
    inputs: { input: texts, skip: f32("T", WIDTH), gamma: vector, beta: vector, bias: vector },
  },
  qkv: linear(WIDTH, 3 * WIDTH),
  attention: {
    op: "MultiHeadAttention",
    inputs: { query: f32("B", "T", HEADS, 3, WIDTH / HEADS), key_padding_mask: i32("B") },
    attrs: { num_heads: HEADS },
  },
  mix: linear(WIDTH, WIDTH),
  widen: linear(WIDTH, WIDE),
  gelu: { op: "Gelu", inputs: { x: f32("N", WIDE) } },
  narrow: linear(WIDE, WIDTH),
  norm: { op: "SkipLayerNormalization", inputs: { input: rows, skip: rows, gamma: vector, beta: vector } },
};

/** `file` is model.safetensors, as an ArrayBuffer. This compiles all that any size will need. */
export async function loadModel(device, bundle, file) {
  const weights = uploadWeights(device, readSafetensors(file));
  const scratch = bundle.scratch(device);
  const prepare = async ([name, call]) => [name, await bundle.prepare(device, call, { scratch })];
  return new Model(device, Object.fromEntries(await Promise.all(Object.entries(CALLS).map(prepare))), weights);
}

function storage(device, size) {
  const { STORAGE, COPY_SRC, COPY_DST } = GPUBufferUsage;
  return device.createBuffer({ size, usage: STORAGE | COPY_SRC | COPY_DST });
}

/** Grouped by call, under the names of that call's inputs. */
function uploadWeights(device, read) {
  const upload = (...parts) => {
    const buffer = storage(device, parts.length * parts[0].length);
    parts.forEach((bytes, index) => device.queue.writeBuffer(buffer, index * bytes.length, bytes));
    return buffer;
  };
  const tensor = (name, ...shape) => upload(read(name, shape));
  const dense = (name, from, to) => ({ b: tensor(`${name}.dense.weight`, to, from), c: tensor(`${name}.dense.bias`, to) });
  const norm = (name) => ({ gamma: tensor(`${name}.LayerNorm.weight`, WIDTH), beta: tensor(`${name}.LayerNorm.bias`, WIDTH) });
  // One product gives attention all its input: for each head in turn, the query, the key and the value.
  const byHead = (name, kind, ...shape) => {
    const three = ["query", "key", "value"].map((part) => read(`${name}.attention.self.${part}.${kind}`, shape));
    const size = three[0].length / HEADS;
    const head = (_, index) => three.map((bytes) => bytes.subarray(index * size, (index + 1) * size));
    return upload(...Array.from({ length: HEADS }, head).flat());
  };
  const layer = (name) => ({
    qkv: { b: byHead(name, "weight", WIDTH, WIDTH), c: byHead(name, "bias", WIDTH) },
    mix: dense(`${name}.attention.output`, WIDTH, WIDTH),
    mixNorm: norm(`${name}.attention.output`),
    widen: dense(`${name}.intermediate`, WIDTH, WIDE),
    narrow: dense(`${name}.output`, WIDE, WIDTH),
    narrowNorm: norm(`${name}.output`),
  });
  return {
    words: { data: tensor("embeddings.word_embeddings.weight", VOCABULARY, WIDTH) },
    // A kernel reads only the start of a longer buffer: here the first T positions, and token type 0.
    firstNorm: {
      skip: tensor("embeddings.position_embeddings.weight", 512, WIDTH),
      bias: tensor("embeddings.token_type_embeddings.weight", 2, WIDTH),
      ...norm("embeddings"),
    },
    layers: Array.from({ length: LAYERS }, (_, index) => layer(`encoder.layer.${index}`)),
  };
}

/** A shader cannot report an error, so it would answer a wrong id with some other word's row. */
function check(batch) {
  if (!batch.length || batch.length > MAX_BATCH) throw new RangeError(`A batch has 1 to ${MAX_BATCH} texts.`);
  for (const text of batch) {
    if (!text.length || text.length > MAX_LENGTH) throw new RangeError(`A text has 1 to ${MAX_LENGTH} ids.`);
    if (!text.every((id) => id >= 0 && id < VOCABULARY)) throw new RangeError(`An id is at least 0 and below ${VOCABULARY}.`);
  }
}

class Model {
  #device;
  #weights;
  #buffers;
  #read;
  #busy = false;
  #stepsBySize = new Map();

  constructor(device, kernels, weights) {
    this.kernels = kernels;
    this.#device = device;
    this.#weights = weights;
    // `prepare` gave each kernel at its largest sizes, so these buffers serve all sizes.
    const like = (kernel, tensor) => storage(device, kernel.byteLengths[tensor]);
    this.#buffers = {
      ids: like(kernels.words, "indices"),
      lengths: like(kernels.attention, "key_padding_mask"),
      state: like(kernels.norm, "output"),
      midway: like(kernels.norm, "output"),
      change: like(kernels.norm, "input"),
      qkv: like(kernels.qkv, "y"),
      attended: like(kernels.attention, "output"),
      wide: like(kernels.gelu, "x"),
      activated: like(kernels.gelu, "y"),
    };
    this.#read = readerOf(device, this.#buffers.state);
  }

  /** The whole model, as kernels that are bound to their buffers. */
  #bind(B, T) {
    const { ids, lengths, state, midway, change, qkv, attended, wide, activated } = this.#buffers;
    const sizes = { B, T, N: B * T };
    const at = Object.fromEntries(Object.entries(this.kernels).map(([name, kernel]) => [name, kernel.at(sizes)]));
    return [
      at.words.bind({ indices: ids, ...this.#weights.words, output: change }),
      at.firstNorm.bind({ input: change, ...this.#weights.firstNorm, output: state }),
      ...this.#weights.layers.flatMap((layer) => [
        at.qkv.bind({ a: state, ...layer.qkv, y: qkv }),
        at.attention.bind({ query: qkv, key_padding_mask: lengths, output: attended }),
        at.mix.bind({ a: attended, ...layer.mix, y: change }),
        at.norm.bind({ input: change, skip: state, ...layer.mixNorm, output: midway }),
        at.widen.bind({ a: midway, ...layer.widen, y: wide }),
        at.gelu.bind({ x: wide, y: activated }),
        at.narrow.bind({ a: activated, ...layer.narrow, y: change }),
        at.norm.bind({ input: change, skip: midway, ...layer.narrowNorm, output: state }),
      ]),
    ];
  }

  #steps(B, T) {
    const key = `${B}x${T}`;
    if (!this.#stepsBySize.has(key)) {
      if (this.#stepsBySize.size === SIZES_KEPT) this.#stepsBySize.clear();
      this.#stepsBySize.set(key, this.#bind(B, T));
    }
    return this.#stepsBySize.get(key);
  }

  /** For each list of ids, its last hidden state: WIDTH values a token. They last until the next call. */
  async run(batch) {
    check(batch);
    if (this.#busy) throw new Error("The model runs one batch at a time: await the last one first.");
    const [B, T] = [batch.length, Math.max(...batch.map((text) => text.length))];
    const ids = new Int32Array(B * T);
    batch.forEach((text, index) => ids.set(text, index * T));
    this.#device.queue.writeBuffer(this.#buffers.ids, 0, ids);
    this.#device.queue.writeBuffer(this.#buffers.lengths, 0, Int32Array.from(batch, (text) => text.length));

    const encoder = this.#device.createCommandEncoder();
    const pass = encoder.beginComputePass();
    for (const step of this.#steps(B, T)) step.encode(pass);
    pass.end();
    this.#busy = true;
    const states = await this.#read(encoder, B * T * WIDTH * 4).finally(() => (this.#busy = false));
    return batch.map((text, index) => states.subarray(index * T * WIDTH, (index * T + text.length) * WIDTH));
  }
}
