// Which tuned adapters a device resembles, and in what order it takes their Plans.

import { isSoftware } from "../../device/js/identity.js";
import { compare } from "./basics.js";

// What compiles WGSL in each engine.
export const COMPILERS = { wgpu: "naga", dawn: "tint", chrome: "tint", firefox: "naga", safari: "webkit" };
const MATCHES = ["name", "architecture", "vendor", "engine"];

/** The choices of these matches of a call that suit the device, best first. The fallbacks come last. */
export function offersOf(matches, adapters, info, engine) {
  const tuned = matches.flatMap((found) =>
    found.entry.choices.map((choice) => {
      const adapter = adapters[choice.adapter];
      return { ...found, choice, adapter, match: matchOf(adapter, info, engine) };
    }),
  );
  const fallbacks = matches
    .filter(({ entry }) => entry.fallback)
    .map((found) => ({ ...found, choice: found.entry.fallback, adapter: null, match: "fallback" }));
  const place = (offer) => [...(offer.adapter ? distanceOf(offer, info, engine) : []), offer.choice.rank, offer.regrouped];
  const inOrder = (offers) => offers.sort((a, b) => compare(place(a), place(b)));
  return [...inOrder(tuned.filter((offer) => offer.match)), ...inOrder(fallbacks)];
}

/** How much a tuned adapter has in common with the device, or null if its results say nothing about it. */
function matchOf(adapter, info, engine) {
  if (adapter.software !== isSoftware(info)) return null;
  // Firefox names no vendor, so its devices are known by their engine alone.
  if (!adapter.vendor) return adapter.engine === engine && engine !== "wgpu" ? "engine" : null;
  if (adapter.vendor !== info.vendor) return null;
  // In a browser, a device's name may be whatever its visitor typed.
  if (["wgpu", "dawn"].includes(adapter.engine) && hasName(info, adapter.name)) return "name";
  return adapter.architecture && adapter.architecture === info.architecture ? "architecture" : "vendor";
}

/** Dawn gives the name as `device`, and spells "Apple M2" as "apple-m2". So only letters and digits count. */
function hasName(info, name) {
  const bare = (text) => (text ?? "").replace(/[^a-zA-Z0-9]/g, "").toLowerCase();
  return bare(name) !== "" && [info.device, info.description].map(bare).includes(bare(name));
}

/** For `compare`: the hardware counts most, then the engine, then how sure the match is. */
function distanceOf({ adapter, match }, info, engine) {
  // Chrome names no architecture for some GPUs, which are then most like each other.
  const unlike = adapter.architecture !== (info.architecture ?? "");
  return [
    match === "engine",
    match === "vendor" && unlike,
    adapter.engine !== engine,
    COMPILERS[adapter.engine] !== COMPILERS[engine],
    MATCHES.indexOf(match),
    unlike,
  ];
}
