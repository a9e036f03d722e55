// From a call to the Kernel that runs it.

import { matrixProducts } from "../../device/js/identity.js";
import { offersOf } from "./adapters.js";
import { given, mapValues, own, product, TunerError } from "./basics.js";
import { checkedCall, describe, findCases, rangeText } from "./calls.js";
import { evaluate } from "./expr.js";
import { Kernel } from "./kernel.js";
import { Scratch } from "./scratch.js";
import { isRanged, largestSizes, tensorsAt, withinRange } from "./shapes.js";
import { Site } from "./site.js";
import { planAt, sizeLimits } from "./templates.js";

// How many Kernels of one range `at` keeps.
const SIZES_KEPT = 64;

export class Bundle {
  #load;
  #options;
  #sites = new WeakMap();
  #packs = new Map();
  #adapterProducts = [];

  constructor(manifest, engine, load, options) {
    this.manifest = manifest;
    this.engine = engine;
    this.#load = load;
    this.#options = options;
  }

  deviceDescriptor(adapter) {
    this.#adapterProducts = matrixProducts(adapter.info);
    const features = new Set();
    const requiredLimits = {};
    const raise = (name, needed) => (requiredLimits[name] = Math.max(needed, requiredLimits[name] ?? 0));
    for (const plan of [...Object.values(this.manifest.plans), ...Object.values(this.manifest.templates)]) {
      for (const name of plan.features) if (adapter.features.has(name)) features.add(name);
      for (const [name, needed] of Object.entries(plan.limits)) if (needed <= adapter.limits[name]) raise(name, needed);
    }
    // A range's smaller sizes gain from a limit that falls short of its largest.
    const entries = Object.values(this.manifest.ops).flatMap(({ cases }) => cases);
    for (const piece of entries.flatMap(({ choices, fallback }) => [...choices, fallback].flatMap((choice) => choice?.pieces ?? []))) {
      for (const [name, needed] of Object.entries(sizeLimits(piece.max_buffer_bytes))) raise(name, Math.min(needed, adapter.limits[name]));
    }
    return { requiredFeatures: [...features], requiredLimits };
  }

  scratch(device) {
    return new Scratch(device);
  }

  select(device, call) {
    const [site, asked, offers] = this.#lookUp(device, call);
    return firstOf(asked, offers, (offer, skipped) => this.#selection(site, offer, skipped).selection);
  }

  async prepare(device, call, options) {
    const [site, asked, offers] = this.#lookUp(device, call);
    const shared = scratchFor(device, options);
    const textOf = (shader) => this.#shader(asked.op, shader);
    const refusals = [];
    for (const offer of offers) {
      const scratch = shared ?? new Scratch(device);
      const free = shared ? undefined : () => scratch.destroy();
      try {
        const found = this.#selection(site, offer, refusals);
        // Where a case of this very size wins, `prepared` still needs the range for the other sizes.
        const range = [offer, ...offers].find(({ entry }) => isRanged(entry));
        if (range) await this.#compileRange(site, this.#sameRange(site, asked.op, range.entry), textOf);
        await site.compile(found.source, textOf);
        const { kernel, errors } = this.#kernel(site, asked.op, found, scratch, { free });
        const refused = (await Promise.all(errors)).find(Boolean);
        if (site.lost) throw new TunerError("device", site.lost.message);
        if (!refused) return kernel;
        throw new TunerError("device", `cannot allocate the Plan's buffers: ${refused.message.trim()}`);
      } catch (error) {
        free?.();
        passOver(error, refusals);
      }
    }
    throw refusal(asked, refusals);
  }

  prepared(device, call, options) {
    const [site, asked, offers] = this.#lookUp(device, call);
    return this.#ready(site, asked, offers, scratchFor(device, options) ?? (site.scratch ??= new Scratch(device)));
  }

  #site(device) {
    if (!this.#sites.has(device)) {
      const info = this.#options.adapterInfo ?? device.adapterInfo ?? {};
      const language = (this.#options.gpu ?? globalThis.navigator?.gpu)?.wgslLanguageFeatures ?? new Set();
      // Under Node.js, only the adapter lists what its matrix units do, and not its device.
      const products = () => [device.adapterInfo, info].map(matrixProducts).find((names) => names.length) ?? this.#adapterProducts;
      this.#sites.set(device, new Site(device, info, products, language));
    }
    return this.#sites.get(device);
  }

  /** The device's Site, the checked call, and the call's choices for this device, best first. */
  #lookUp(device, call) {
    const [site, asked] = [this.#site(device), checkedCall(call)];
    let matches = findCases(this.manifest, asked);
    if (asked.named) matches = atLargest(matches, call.sizes);
    const offers = offersOf(matches, this.manifest.adapters, site.info, this.engine);
    if (offers.length) return [site, asked, offers];
    const adapters = matches.flatMap(({ entry }) => entry.choices.map((choice) => this.manifest.adapters[choice.adapter]));
    const tuned = [...new Set(adapters.map(({ name, engine }) => `${name} in ${engine}`))].join(", ");
    throw refusal(asked, [new TunerError("adapter", `it has no fallback, only Plans for ${tuned}`)]);
  }

  /** The offers of all the cases that are written like this one. They may differ in their data or their bounds. */
  #sameRange(site, op, entry) {
    if (!site.ranges.has(entry)) {
      const matches = findCases(this.manifest, checkedCall({ op, ...entry }));
      site.ranges.set(entry, offersOf(matches, this.manifest.adapters, site.info, this.engine));
    }
    return site.ranges.get(entry);
  }

  /** The `selection`, and the Plan or template of the manifest that is its `source`. Throws what the device lacks. */
  #selection(site, { entry, choice, adapter, match, sizes, inputs, outputs }, refusals) {
    const piece = choice.pieces.find(({ when }) => evaluate(when, sizes)) ?? null;
    const source = piece ? this.manifest.templates[piece.template] : this.manifest.plans[choice.plan];
    if (!source) throw new TunerError("shape", `no piece of ${entry.name} is for these sizes`);
    const plan = piece ? planAt(source, sizes) : source;
    const lack = site.lacks(plan);
    if (lack) throw lack;
    if (piece) choice = { ...choice, config: piece.config };
    const skipped = refusals.map((reason) => reason.message);
    return { source, selection: { entry, choice, piece, plan, adapter, match, sizes, inputs, outputs, skipped } };
  }

  /** Every piece of the best choice, and of the next ones while some piece may not run. */
  async #compileRange(site, offers, textOf) {
    const covered = new Set();
    for (const { entry, choice } of offers) {
      if (covered.has(rangeText(entry))) continue;
      const runs = async (piece) => {
        const template = this.manifest.templates[piece.template];
        if (site.lacks(template)) return false;
        await site.compile(template, textOf);
        return Array.isArray(site.compiled(template)) && !site.lacks({ ...template, limits: sizeLimits(piece.max_buffer_bytes) });
      };
      if ((await Promise.all(choice.pieces.map(runs))).every(Boolean)) covered.add(rangeText(entry));
    }
  }

  /** The Kernel of the first offer that is compiled and that the device can run. */
  #ready(site, asked, offers, scratch, at) {
    return firstOf(asked, offers, (offer, skipped) => this.#kernel(site, asked.op, this.#selection(site, offer, skipped), scratch, { at }).kernel);
  }

  #kernel(site, op, { source, selection }, scratch, { at, free }) {
    const pipelines = site.compiled(source);
    if (!Array.isArray(pipelines)) throw pipelines;
    const { resources, errors } = scratch.take(selection.plan);
    if (selection.piece) at ??= this.#resizer(site, op, selection.entry, scratch);
    return { kernel: new Kernel(site, selection, pipelines, resources, at, free), errors };
  }

  /** The `at` of a range's Kernels. */
  #resizer(site, op, entry, scratch) {
    const names = Object.keys(entry.dims);
    const kept = new Map();
    const at = (sizes) => {
      const key = names.map((name) => own(sizes, name)).join();
      let kernel = kept.get(key);
      if (!kernel) {
        const offers = atSizes(this.#sameRange(site, op, entry), () => sizes);
        kernel = this.#ready(site, { op, inputs: offers[0].inputs, attrs: entry.attrs }, offers, scratch, at);
      }
      // A Map keeps its order, so the first was used the longest ago.
      kept.delete(key);
      if (kept.set(key, kernel).size > SIZES_KEPT) kept.delete(kept.keys().next().value);
      return kernel;
    };
    return at;
  }

  /** A Plan's shader is a file. A template's is in its op's pack, since small files compress badly. */
  async #shader(op, name) {
    if (name.endsWith(".wgsl")) return this.#load(name);
    const path = this.manifest.ops[op].shaders;
    if (!this.#packs.has(path)) {
      this.#packs.set(path, this.#load(path, JSON.parse));
      this.#packs.get(path).catch(() => this.#packs.delete(path));
    }
    return (await this.#packs.get(path))[name].join("\n");
  }
}

function scratchFor(device, options) {
  const scratch = options?.scratch;
  if (!scratch || (scratch instanceof Scratch && scratch.device === device)) return scratch;
  throw new TunerError("call", "the option scratch must be what bundle.scratch gave for this device");
}

/** Those of a range's matches or offers that include the sizes which `sizesFor` gives for their entry, moved there. */
function atSizes(matches, sizesFor) {
  const number = (size) => (typeof size === "bigint" ? Number(size) : size);
  const moved = matches.map((match) => {
    const sizes = sizesFor(match.entry);
    return { ...match, sizes: mapValues(match.entry.dims, (_, name) => number(own(sizes, name))) };
  });
  const within = moved.filter(({ entry, sizes }) => withinRange(entry, sizes));
  for (const match of within) for (const side of ["inputs", "outputs"]) match[side] = tensorsAt(match.entry[side], match.sizes);
  if (within.length) return within;
  const asked = Object.entries(moved[0].sizes).map(([name, size]) => `${name}=${JSON.stringify(size)}`);
  const ranges = new Set(moved.map(({ entry }) => `${entry.name} is for ${rangeText(entry)}`));
  throw new TunerError("shape", `the bundle has no Plan for ${asked.join(", ")}: ${[...ranges].join("; ")}`);
}

/** At the sizes that are `stated`, and otherwise at the largest, of the widest range where several are written alike. */
function atLargest(matches, stated) {
  const volume = ({ sizes }) => product(Object.values(sizes));
  const ends = atSizes(matches, (entry) => ({ ...largestSizes(entry), ...Object.fromEntries(given(stated)) }));
  const { sizes } = ends.reduce((a, b) => (volume(b) > volume(a) ? b : a));
  return atSizes(matches, () => sizes);
}

/** What `attempt` gives for the first offer that it does not refuse. */
function firstOf(call, offers, attempt) {
  const refusals = [];
  for (const offer of offers) {
    try {
      return attempt(offer, refusals);
    } catch (error) {
      passOver(error, refusals);
    }
  }
  throw refusal(call, refusals);
}

/** This browser's compiler may reject what another took, and memory may suffice for another Plan. */
function passOver(error, refusals) {
  if (!["shape", "feature", "limit", "compile", "device", "unprepared"].includes(error.code)) throw error;
  refusals.push(error);
}

/** The last reason is that of the least demanding Plan, so it gives the code. */
function refusal(call, reasons) {
  const messages = [...new Set(reasons.map((reason) => reason.message))];
  return new TunerError(reasons.at(-1).code, `cannot run ${describe(call.op, call)}: ${messages.join("; ")}`);
}
