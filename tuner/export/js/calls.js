// Finds the cases of a call, or says which are nearest.

import { compare, given, mapValues, own, product, TunerError } from "./basics.js";
import { exprText } from "./expr.js";
import { isRanged, largestSizes, reading, sizesNamed, tensorsAt } from "./shapes.js";

const NEAR_CASES_SHOWN = 3;

/** One text for equal values. ONNX runtimes hold integers as BigInts and typed arrays, and flags as 0 or 1. */
function canonical(value) {
  if (value === undefined || value === null) return "null";
  if (typeof value === "string") return JSON.stringify(value);
  if (typeof value !== "object") return String(Number(value));
  if (Symbol.iterator in value) return `[${Array.from(value, canonical)}]`;
  return `{${given(value).map(([name, item]) => `${JSON.stringify(name)}:${canonical(item)}`).sort()}}`;
}

function tensorTexts(tensors) {
  return given(tensors).map(([name, { dtype, shape }]) => `${name}: ${dtype}[${shape.map((size) => exprText(size))}]`);
}

function sideText(tensors) {
  return tensorTexts(tensors).sort().join(", ");
}

export function rangeText({ dims }) {
  return given(dims).map(([name, [low, high]]) => `${name} in ${low}..${high}`).join(", ");
}

/** A checked call, or a case. */
export function describe(op, call) {
  const attrs = given(call.attrs).map(([name, value]) => `${name}=${canonical(value)}`);
  return `${op}(${[...tensorTexts(call.inputs), ...attrs].join(", ")})${isRanged(call) ? ` for ${rangeText(call)}` : ""}`;
}

/** With each shape an array of numbers and expressions. `named` tells whether there are any of the latter. */
export function checkedCall(call) {
  const tensors = [...given(call?.inputs), ...given(call?.outputs)];
  if (typeof call?.op !== "string" || !call.inputs || tensors.some(([, t]) => !t.dtype || !t.shape?.[Symbol.iterator])) {
    throw new TunerError("call", "a call is {op, inputs: {NAME: {dtype, shape}}, attrs}, and may have outputs likewise");
  }
  const sizeOf = (size) => (typeof size === "bigint" ? Number(size) : size);
  const plain = (side) => mapValues(Object.fromEntries(given(side)), ({ dtype, shape }) => ({ dtype, shape: Array.from(shape, sizeOf) }));
  const inputs = plain(call.inputs);
  const named = Object.values(inputs).some(({ shape }) => shape.some((size) => typeof size !== "number"));
  return { op: call.op, inputs, outputs: plain(call.outputs), attrs: call.attrs, named };
}

function sameAttrs({ entry, spellings }, attrs) {
  return [...given(entry.attrs), ...given(attrs), ...given(spellings)].every(([name]) => {
    const values = own(spellings, name) ?? [own(entry.attrs, name)];
    return values.some((value) => canonical(value) === canonical(own(attrs, name)));
  });
}

function sameDtypes(entry, { inputs }) {
  const listed = given(entry.inputs);
  return listed.length === given(inputs).length && listed.every(([name, { dtype }]) => own(inputs, name)?.dtype === dtype);
}

/** A call that names its sizes is the range that is written so, at its largest sizes. */
function matchOfShapes(entry, call) {
  if (!sameDtypes(entry, call)) return [];
  if (call.named) {
    if (sideText(entry.inputs) !== sideText(call.inputs)) return [];
    return [{ entry, sizes: largestSizes(entry), outputs: entry.outputs, spellings: entry.attr_spellings, regrouped: false }];
  }
  const found = reading(entry, call.inputs);
  return found ? [{ entry, ...found }] : [];
}

/** For a checked call: each `entry` that it matches, with what `reading` tells. */
export function findCases(manifest, call) {
  const cases = own(manifest.ops, call.op)?.cases;
  if (!cases) {
    throw new TunerError("op", `the bundle has no op ${call.op}; it has ${Object.keys(manifest.ops).join(", ")}`);
  }
  const shaped = cases.flatMap((entry) => matchOfShapes(entry, call));
  const found = shaped.filter((match) => sameAttrs(match, call.attrs));
  if (found.length) return withOutputs(found, call);

  const distance = (entry) => [!shaped.some((match) => match.entry === entry), ...remoteness(entry, call)];
  const near = [...cases].sort((a, b) => compare(distance(a), distance(b))).map((entry) => describe(call.op, entry));
  throw new TunerError(
    shaped.length ? "attrs" : "shape",
    `the bundle has no Plan for ${describe(call.op, call)}. Nearest: ` +
      `${[...new Set(near)].slice(0, NEAR_CASES_SHOWN).join("; ")}. \`tuner export --spec\` adds cases.`,
  );
}

/** For `compare`. First comes a range that would fit but for its bounds. */
function remoteness(entry, call) {
  const sizes = { ...largestSizes(entry), ...Object.fromEntries(given(sizesNamed(entry, call.inputs)).filter(([, size]) => size > 0)) };
  const inputs = tensorsAt(entry.inputs, sizes);
  const count = (tensors) => given(tensors).reduce((sum, [, { shape }]) => sum + product(shape), 1);
  return [sideText(inputs) !== sideText(call.inputs), call.named ? !isRanged(entry) : Math.abs(Math.log(count(inputs) / count(call.inputs)))];
}

/** Of the matches of the call's inputs and attributes, those that give its outputs. It need not name the only ones. */
function withOutputs(matches, call) {
  if (matches.length === 1 && !given(call.outputs).length) return matches;
  const textsOf = (some) => [...new Set(some.map((match) => sideText(match.outputs)))];
  const known = textsOf(matches);
  // A case with other leading sizes does not make a call ambiguous that is clear as it is written.
  const written = textsOf(matches.filter((match) => !match.regrouped));
  const meant = written.length ? written : known;
  const wanted = sideText(call.outputs) || (meant.length === 1 ? meant[0] : "");
  if (known.includes(wanted)) return matches.filter((match) => sideText(match.outputs) === wanted);
  const problem = wanted ? `has no Plan that gives ${wanted}` : "is ambiguous";
  const options = known.map((text) => `{${text}}`).join(" or ");
  throw new TunerError("outputs", `${describe(call.op, call)} ${problem}; its \`outputs\` must be ${options}`);
}
