// Checks the caller's buffers, because WebGPU answers a bad one by leaving the output as it was.

import { own, TunerError } from "./basics.js";

// WebGPU's own constants are not globals outside browsers.
export const STORAGE = { name: "STORAGE", usage: 0x80, alignment: "minStorageBufferOffsetAlignment" };
export const UNIFORM = { name: "UNIFORM", usage: 0x40, alignment: "minUniformBufferOffsetAlignment" };

function spaceOf(binding) {
  return binding.access === "uniform" ? UNIFORM : STORAGE;
}

/** Where a pass binds a tensor or a scratch buffer. */
function bindingsOf(pass, name) {
  return pass.bindings.filter(({ buffer, values }) => buffer === name && values === null);
}

/** STORAGE, UNIFORM or both. */
export function spacesOf(plan, name) {
  const spaces = new Set(plan.passes.flatMap((pass) => bindingsOf(pass, name).map(spaceOf)));
  return spaces.size ? [...spaces] : [STORAGE];
}

export function usageOf(spaces) {
  return spaces.reduce((flags, { usage }) => flags | usage, 0);
}

/** Why two tensors cannot lie in one GPUBuffer, if they cannot. */
function conflict(plan, names, overlap) {
  if (overlap && names.some((name) => Object.hasOwn(plan.outputs, name))) return "an output overlaps no other tensor";
  for (const pass of plan.passes) {
    const [a, b] = names.map((name) => bindingsOf(pass, name)[0]?.access);
    if (!a || !b || ![a, b].includes("read_write")) continue;
    if (a !== b) return "WebGPU lets no dispatch bind a buffer both as read_write and otherwise";
    if (overlap) return "both are bound as read_write, and WebGPU lets no such bindings overlap";
  }
  return null;
}

/** A `{buffer, offset, size}` by name, for `tensors`, which each have `name`, `size` and `spaces`. */
export function resourcesOf(label, plan, tensors, buffers, alignments) {
  const resources = new Map();
  const refuse = (name, problem) => {
    throw new TunerError("buffer", `${label}: the buffer ${name} ${problem}`);
  };
  for (const { name, size, spaces } of tensors) {
    const binding = own(buffers, name);
    if (!binding) refuse(name, `is missing; it takes ${tensors.map((tensor) => tensor.name).join(", ")}`);
    const { buffer = binding, offset = 0 } = binding;
    for (const space of spaces) {
      const alignment = alignments[space.alignment];
      if (!(buffer?.usage & space.usage)) refuse(name, `must be a GPUBuffer with ${space.name} usage`);
      if (!(offset >= 0) || offset % alignment) refuse(name, `has offset ${offset}, not a multiple of ${alignment}`);
    }
    const held = Math.min(binding.size ?? Infinity, buffer.size - offset);
    if (held < size) refuse(name, `holds ${held} bytes and needs ${size}: the tensor, padded to 16 bytes`);
    for (const [other, taken] of resources) {
      if (taken.buffer !== buffer) continue;
      const overlap = offset < taken.offset + taken.size && taken.offset < offset + size;
      const reason = conflict(plan, [name, other], overlap);
      if (reason) refuse(name, `is also ${other}; ${reason}`);
    }
    resources.set(name, { buffer, offset, size });
  }
  return resources;
}
