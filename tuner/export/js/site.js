// What a bundle knows of one device: what it can run, and what has been compiled for it.

import { compilePass } from "../../device/js/passes.js";
import { TunerError } from "./basics.js";
import { STORAGE, UNIFORM } from "./buffers.js";

export class Site {
  #compiling = new Map();
  #compiled = new WeakMap();
  /** WebGPU reports no errors on a lost device. This stands in for them. */
  lost = null;
  /** By a range's entry, the offers for all its sizes. */
  ranges = new Map();
  /** For the calls of `prepared` that bring none. */
  scratch = null;

  /** `products` gives the names of what its matrix units do, and `language` has WGSL's language features. */
  constructor(device, info, products, language) {
    const { limits } = device;
    Object.assign(this, { device, info, products, language, limits });
    this.alignments = Object.fromEntries([STORAGE, UNIFORM].map(({ alignment }) => [alignment, limits[alignment]]));
    device.lost?.then(({ reason, message }) => (this.lost = { message: `the device is lost: ${message || reason}` }));
  }

  /** A TunerError for the first feature or limit of a Plan that the device lacks, or null. */
  lacks({ features, language_features: languageFeatures, limits }) {
    for (const name of features) {
      if (!this.device.features.has(name) && !this.products().includes(name)) {
        return new TunerError("feature", `the device lacks the feature ${name}`);
      }
    }
    for (const name of languageFeatures) {
      if (!this.language.has(name)) return new TunerError("feature", `WGSL here lacks the language feature ${name}`);
    }
    for (const [name, needed] of Object.entries(limits)) {
      if (!(needed <= this.limits[name])) {
        return new TunerError("limit", `it needs ${name} of ${needed}, and the device has ${this.limits[name]}`);
      }
    }
    return null;
  }

  /** `source` is a Plan or a template of the manifest, and `textOf` loads a pass's `shader`. */
  async compile(source, textOf) {
    if (this.#compiled.has(source)) return;
    try {
      this.#compiled.set(source, await Promise.all(source.passes.map((pass) => this.#pipeline(pass, textOf))));
    } catch (error) {
      if (error.code !== "compile") throw error;
      this.#compiled.set(source, error);
    }
  }

  /** What `compile` made of it: a pipeline for each pass, or a TunerError. */
  compiled(source) {
    return this.#compiled.get(source) ?? new TunerError("unprepared", "it is not compiled; `await bundle.prepare` does that");
  }

  #pipeline({ shader: label, entry_point: entryPoint, constants, bindings }, textOf) {
    const layout = bindings.map(({ group, index, access }) => [group, index, access]);
    const key = JSON.stringify([label, entryPoint, constants, layout]);
    if (!this.#compiling.has(key)) {
      const pending = textOf(label).then((code) =>
        compilePass(this.device, { label, code, entryPoint, constants, bindings }).catch((error) => {
          throw new TunerError("compile", `${label} does not compile: ${error.message.trim()}`);
        }),
      );
      this.#compiling.set(key, pending);
      // A download may work the next time.
      pending.catch(() => this.#compiling.delete(key));
    }
    return this.#compiling.get(key);
  }
}
