// A Plan that is ready to run, and the same with the caller's buffers bound.

import { bindGroups, scoped } from "../../device/js/passes.js";
import { TunerError } from "./basics.js";
import { resourcesOf, spacesOf, usageOf } from "./buffers.js";

export class Kernel {
  #site;
  #pipelines;
  #owned;
  #tensors;
  #at;
  #free;

  /** `owned` has the resources that come with the Plan. `free` is for a Kernel that does not share them. */
  constructor(site, selection, pipelines, owned, at, free) {
    const { plan } = selection;
    Object.assign(this, selection);
    this.byteLengths = { ...plan.inputs, ...plan.outputs };
    this.#tensors = Object.entries(this.byteLengths).map(([name, size]) => ({ name, size, spaces: spacesOf(plan, name) }));
    this.usages = Object.fromEntries(this.#tensors.map(({ name, spaces }) => [name, usageOf(spaces)]));
    this.#site = site;
    this.#pipelines = pipelines;
    this.#owned = owned;
    this.#at = at;
    this.#free = free;
  }

  at(sizes) {
    if (!this.#at) throw new TunerError("shape", `${this.entry.name} is not a range, so it has no other sizes`);
    return this.#at(sizes);
  }

  bind(buffers) {
    const { device, alignments } = this.#site;
    const resources = resourcesOf(this.entry.name, this.plan, this.#tensors, buffers, alignments);
    const resourceOf = (binding) => {
      const key = binding.values === null ? binding.buffer : binding;
      const { buffer, offset, size } = resources.get(key) ?? this.#owned.get(key);
      return { buffer, offset, size: binding.size_bytes ?? size };
    };
    // Passes that share a pipeline have the same slots, but each has its own buffers.
    const dispatches = this.plan.passes.map(({ bindings, grid: [x, y, z] }, number) => {
      const compiled = this.#pipelines[number];
      return { pipeline: compiled.pipeline, groups: bindGroups(device, compiled, bindings.map(resourceOf)), x, y, z };
    });
    return new Bound(this.#site, this.entry.name, dispatches);
  }

  encode(target, buffers) {
    this.bind(buffers).encode(target);
  }

  run(buffers) {
    return submitted(this.#site, this.entry.name, (encoder) => this.encode(encoder, buffers));
  }

  destroy() {
    this.#free?.();
  }
}

class Bound {
  #site;
  #label;
  #dispatches;

  constructor(site, label, dispatches) {
    this.#site = site;
    this.#label = label;
    this.#dispatches = dispatches;
  }

  /** The hot path. It makes the calls that one would write by hand, and allocates nothing. */
  encode(target) {
    const compute = target.beginComputePass ? target.beginComputePass({ label: this.#label }) : target;
    const dispatches = this.#dispatches;
    for (let number = 0; number < dispatches.length; number++) {
      const { pipeline, groups, x, y, z } = dispatches[number];
      compute.setPipeline(pipeline);
      for (let group = 0; group < groups.length; group++) compute.setBindGroup(group, groups[group]);
      compute.dispatchWorkgroups(x, y, z);
    }
    if (compute !== target) compute.end();
  }

  run() {
    return submitted(this.#site, this.#label, (encoder) => this.encode(encoder));
  }
}

/** Submits what `record` encodes, and throws what WebGPU would only have logged. */
async function submitted(site, label, record) {
  const { device } = site;
  const { error } = scoped(device, () => {
    const encoder = device.createCommandEncoder();
    record(encoder);
    device.queue.submit([encoder.finish()]);
  });
  const refused = (await error) ?? site.lost;
  if (refused) throw new TunerError("device", `${label} did not run: ${refused.message.trim()}`);
}
