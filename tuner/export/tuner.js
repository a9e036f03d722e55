// Runs the Plans of a bundle from `tuner export` on a GPUDevice. tuner.d.ts describes the interface.
// Export joins it with the files that it imports, so a bundle's copy stands alone.

import { browserOf } from "../device/js/identity.js";
import { COMPILERS } from "./js/adapters.js";
import { TunerError } from "./js/basics.js";
import { Bundle } from "./js/bundle.js";

export { TunerError };

const MANIFEST_VERSION = 3;

export async function loadBundle(url = new URL("manifest.json", import.meta.url), options = {}) {
  const engine = options.engine ?? browserOf(globalThis.navigator?.userAgent).engine;
  if (!Object.hasOwn(COMPILERS, engine)) {
    throw new TunerError("bundle", `there is no engine ${engine}; the engines are ${Object.keys(COMPILERS).join(", ")}`);
  }
  const base = new URL(url, globalThis.document?.baseURI ?? globalThis.location?.href);
  if (base.pathname.endsWith("/")) base.pathname += "manifest.json";
  const read = options.read ?? fetchText;
  const load = async (path, parse = (text) => text) => {
    const place = new URL(path, base);
    try {
      return parse(await read(place));
    } catch (error) {
      throw new TunerError("bundle", `cannot load ${place}: ${error.message}`);
    }
  };
  const manifest = await load(base, JSON.parse);
  if (manifest?.version !== MANIFEST_VERSION) {
    const message = `${base} has version ${manifest?.version}; this module reads version ${MANIFEST_VERSION}`;
    throw new TunerError("bundle", message);
  }
  return new Bundle(manifest, engine, load, options);
}

async function fetchText(url) {
  const response = await fetch(url);
  if (!response.ok) throw new Error(`HTTP status ${response.status}`);
  return response.text();
}
