// The module's error, and helpers for the objects that callers pass.

export class TunerError extends Error {
  constructor(code, message) {
    super(message);
    this.name = "TunerError";
    this.code = code;
  }
}

export function given(object) {
  return Object.entries(object ?? {}).filter(([, value]) => value !== undefined && value !== null);
}

export function own(object, name) {
  return Object.hasOwn(object ?? {}, name) ? object[name] : undefined;
}

export function mapValues(object, change) {
  return Object.fromEntries(given(object).map(([name, value]) => [name, change(value, name)]));
}

/** Orders lists of numbers by their first difference. */
export function compare(a, b) {
  return a.map((value, index) => value - b[index]).find((difference) => difference) ?? 0;
}

export function product(numbers) {
  return numbers.reduce((a, b) => a * b, 1);
}
