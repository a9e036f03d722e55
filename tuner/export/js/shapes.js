// Whether a call's shapes are a case's: at which of its sizes, and with which leading sizes.

import { given, mapValues, own, product } from "./basics.js";
import { evaluate } from "./expr.js";

export function isRanged(entry) {
  return given(entry.dims).length > 0;
}

export function largestSizes(entry) {
  return mapValues(entry.dims, ([, high]) => high);
}

export function withinRange(entry, sizes) {
  return given(entry.dims).every(([name, [low, high]]) => Number.isInteger(sizes[name]) && low <= sizes[name] && sizes[name] <= high);
}

export function tensorsAt(tensors, sizes) {
  return mapValues(tensors, ({ dtype, shape }) => ({ dtype, shape: shape.map((size) => evaluate(size, sizes)) }));
}

/** The size that each name stands for where it stands alone, whether or not the rest fits. */
export function sizesNamed(entry, inputs) {
  // Without a prototype, `__proto__` is a name like any other.
  const sizes = Object.create(null);
  for (const [name, { shape }] of given(entry.inputs)) {
    shape.forEach((size, axis) => {
      if (typeof size === "string") sizes[size] = own(inputs, name)?.shape[axis];
    });
  }
  return sizes;
}

function sameList(a, b) {
  return a.length === b.length && a.every((item, place) => item === b[place]);
}

function solve(entry, inputs) {
  const sizes = sizesNamed(entry, inputs);
  const fits = ([name, { shape }]) => sameList(shape.map((size) => evaluate(size, sizes)), inputs[name].shape);
  return withinRange(entry, sizes) && given(entry.inputs).every(fits) ? { ...sizes } : null;
}

/** Each way to give `total` to `sizes`, with a number staying what it is and none beyond its place in `most`. */
function* splits(total, sizes, most) {
  if (!sizes.length) {
    if (total === 1) yield [];
    return;
  }
  const least = typeof sizes[0] === "number" ? sizes[0] : Math.ceil(total / product(most.slice(1)));
  for (let size = least; size <= Math.min(most[0], total); size++) {
    if (total % size) continue;
    for (const rest of splits(total / size, sizes.slice(1), most.slice(1))) yield [size, ...rest];
  }
}

/**
 * How inputs with the case's names are a call of it, as it is written or else with other leading sizes; or null.
 * That has the `sizes`, the tensors as the caller shapes them, and the `spellings` of the attributes.
 */
export function reading(entry, inputs) {
  const exact = solve(entry, inputs);
  if (exact) return { sizes: exact, inputs, outputs: tensorsAt(entry.outputs, exact), spellings: entry.attr_spellings, regrouped: false };
  if (!entry.leading) return null;

  const { tensors, count, others } = entry.leading;
  const names = tensors.filter((name) => Object.hasOwn(entry.inputs, name));
  const written = entry.inputs[names[0]].shape;
  const theirs = inputs[names[0]].shape.length - written.length + count;
  const lead = inputs[names[0]].shape.slice(0, theirs);
  if (!Object.hasOwn(others, theirs) || !names.every((name) => sameList(inputs[name].shape.slice(0, theirs), lead))) return null;
  if (!lead.every((size) => Number.isInteger(size) && size > 0)) return null;
  const led = (all, start, from) =>
    mapValues(all, ({ dtype, shape }, name) => ({ dtype, shape: tensors.includes(name) ? [...start, ...shape.slice(from)] : shape }));
  const most = written.slice(0, count).map((size) => evaluate(size, largestSizes(entry)));
  for (const split of splits(product(lead), written.slice(0, count), most)) {
    const sizes = solve(entry, led(inputs, split, theirs));
    if (!sizes) continue;
    const outputs = led(tensorsAt(entry.outputs, sizes), lead, count);
    return { sizes, inputs, outputs, spellings: { ...entry.attr_spellings, ...others[theirs] }, regrouped: true };
  }
  return null;
}
