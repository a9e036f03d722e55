// From a range's piece to a Plan. Python's `Template.bind` gives the same.

import { mapValues } from "./basics.js";
import { evaluate, wrapped } from "./expr.js";

// WebGPU's defaults.
const SIZE_LIMITS = { maxStorageBufferBindingSize: 2 ** 27, maxBufferSize: 2 ** 28 };
const HEX_PAIRS = Array.from({ length: 256 }, (_, byte) => byte.toString(16).padStart(2, "0"));

export function bytesOf(hex) {
  const bytes = new Uint8Array(hex.length / 2);
  for (let place = 0; place < bytes.length; place++) bytes[place] = parseInt(hex.substr(2 * place, 2), 16);
  return bytes;
}

function valuesAt(values, fields, sizes) {
  if (!fields.length) return values;
  const bytes = bytesOf(values);
  const view = new DataView(bytes.buffer);
  for (const [offset, type, expr] of fields) {
    if (type === "f32") view.setFloat32(offset, evaluate(expr, sizes), true);
    else view.setUint32(offset, wrapped(expr, sizes), true);
  }
  return bytes.reduce((hex, byte) => hex + HEX_PAIRS[byte], "");
}

/** Those that a buffer of this size needs raised. */
export function sizeLimits(bytes) {
  return Object.fromEntries(Object.entries(SIZE_LIMITS).filter(([, usual]) => bytes > usual).map(([name]) => [name, bytes]));
}

export function planAt(template, sizes) {
  const at = (expr) => (expr === null ? null : evaluate(expr, sizes));
  const [inputs, outputs, scratch] = [template.inputs, template.outputs, template.scratch].map((side) => mapValues(side, at));
  return {
    ...template,
    inputs,
    outputs,
    scratch,
    limits: { ...sizeLimits(Math.max(...[inputs, outputs, scratch].flatMap(Object.values))), ...template.limits },
    passes: template.passes.map((pass) => ({
      ...pass,
      grid: pass.grid.map(at),
      bindings: pass.bindings.map(({ group, index, buffer, access, values, size_bytes, fields }) => (
        { group, index, buffer, access, values: valuesAt(values, fields, sizes), size_bytes: at(size_bytes) }
      )),
    })),
  };
}
