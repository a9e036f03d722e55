// The module's error, and helpers for the objects that callers pass.

export class TunerError extends Error {
  constructor(code, message) {
    super(message);
    this.name = "TunerError";
    this.code = code;
  }
}

export function given(object) {
  const entries = [];
  for (const name of Object.keys(object ?? {})) {
    if (object[name] !== undefined && object[name] !== null) entries.push([name, object[name]]);
  }
  return entries;
}

export function own(object, name) {
  return Object.hasOwn(object ?? {}, name) ? object[name] : undefined;
}

export function mapValues(object, change) {
  // A copy has each name as its own, even `__proto__`.
  const changed = { ...object };
  for (const name of Object.keys(changed)) changed[name] = change(changed[name], name);
  return changed;
}

/** Orders lists of numbers by their first difference. */
export function compare(a, b) {
  return a.map((value, index) => value - b[index]).find((difference) => difference) ?? 0;
}

export function product(numbers) {
  return numbers.reduce((a, b) => a * b, 1);
}
