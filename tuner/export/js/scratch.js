// The buffers that Plans bring themselves: scratch, which calls may share, and the values of uniforms.

import { scoped } from "../../device/js/passes.js";
import { TunerError } from "./basics.js";
import { STORAGE, UNIFORM } from "./buffers.js";
import { bytesOf } from "./templates.js";

const COPY_DST_USAGE = 0x8;
const VALUE_BLOCK_BYTES = 16384;

/**
 * Nothing that it has handed out is overwritten or freed before `destroy`, since commands may be waiting to use it.
 * So scratch at least doubles when it grows, and a full block of values is left to the garbage collector.
 */
export class Scratch {
  #alignment;
  #maxBufferSize;
  #slots = [];
  #block = null;
  #held = new Set();
  #destroyed = false;

  constructor(device) {
    const { limits } = device;
    this.device = device;
    this.#alignment = Math.max(limits[STORAGE.alignment], limits[UNIFORM.alignment]);
    this.#maxBufferSize = limits.maxBufferSize;
  }

  get byteLength() {
    return [...this.#held].reduce((sum, { size }) => sum + size, 0);
  }

  destroy() {
    for (const { buffer } of this.#held) buffer.destroy();
    this.#held.clear();
    this.#destroyed = true;
  }

  /** The Plan's `resources`, scratch by its name and values by their binding, and promises of WebGPU's `errors`. */
  take(plan) {
    if (this.#destroyed) throw new TunerError("buffer", "the scratch, or the Kernel that had it, is destroyed");
    const resources = new Map();
    const errors = [];
    const give = (key, { buffer, error }, offset, size) => {
      resources.set(key, { buffer, offset, size });
      errors.push(error);
    };
    // Each gets a buffer to itself, because no dispatch may read one part of a buffer and write another.
    const largestFirst = Object.entries(plan.scratch).sort((a, b) => b[1] - a[1]);
    largestFirst.forEach(([name, size], slot) => give(name, this.#slot(slot, size), 0, size));
    for (const pass of plan.passes) {
      for (const binding of pass.bindings.filter(({ values }) => values !== null)) {
        const bytes = bytesOf(binding.values);
        const [block, offset] = binding.access === "read_write" ? this.#apart(bytes.length) : this.#room(bytes.length);
        this.device.queue.writeBuffer(block.buffer, offset, bytes);
        give(binding, block, offset, bytes.length);
      }
    }
    return { resources, errors };
  }

  #slot(number, size) {
    const present = this.#held.has(this.#slots[number]) ? this.#slots[number].size : 0;
    if (present < size) this.#slots[number] = this.#allocate("scratch", Math.max(size, Math.min(2 * present, this.#maxBufferSize)));
    return this.#slots[number];
  }

  /** For values that a shader may write. There is one for each size, so it is not held. */
  #apart(size) {
    const block = this.#allocate("values", size);
    this.#held.delete(block);
    return [block, 0];
  }

  /** A block of values, and an offset in it with this many bytes free. */
  #room(size) {
    const full = this.#block;
    if (!this.#held.has(full) || full.used + size > full.size) {
      // A plain Plan has few values, and the first blocks are small for its sake.
      if (full?.size >= VALUE_BLOCK_BYTES) this.#held.delete(full);
      const grown = Math.min(full ? 4 * full.size : this.#alignment, VALUE_BLOCK_BYTES);
      this.#block = this.#allocate("values", Math.max(size, grown));
    }
    const offset = this.#block.used;
    this.#block.used += Math.ceil(size / this.#alignment) * this.#alignment;
    return [this.#block, offset];
  }

  #allocate(label, size) {
    const usage = STORAGE.usage | UNIFORM.usage | COPY_DST_USAGE;
    const { result: buffer, error } = scoped(this.device, () => this.device.createBuffer({ label, size, usage }));
    const block = { buffer, size, error, used: 0 };
    this.#held.add(block);
    // One that found no memory is not handed out again.
    error.then((refused) => refused && this.#held.delete(block), () => {});
    return block;
  }
}
