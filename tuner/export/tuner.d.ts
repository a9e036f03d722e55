// WebGPU's own types come from your project: TypeScript's DOM library, or the package @webgpu/types.

/** Loads a manifest, by default the one beside this module. Shaders load when they are first needed. */
export function loadBundle(url?: string | URL, options?: Options): Promise<Bundle>;

/** A WebGPU implementation: wgpu-native, Dawn, or a family of browsers. */
export type Engine = "wgpu" | "dawn" | "chrome" | "firefox" | "safari";

export interface Options {
  /** In place of the family that the user agent names. Without either, it is `chrome`. */
  engine?: Engine;
  /** Gives a file's text, in place of `fetch`. */
  read?(url: URL): string | Promise<string>;
  /** In place of `navigator.gpu`, for its `wgslLanguageFeatures`. */
  gpu?: { readonly wgslLanguageFeatures?: { has(name: string): boolean } };
  /** In place of `device.adapterInfo`, where a browser hides it. */
  adapterInfo?: {
    vendor?: string;
    architecture?: string;
    device?: string;
    description?: string;
    isFallbackAdapter?: boolean;
    /** Counts where the device lists none. Without it, the adapter last given to `deviceDescriptor` does. */
    subgroupMatrixConfigs?: Iterable<{ componentType: string; resultComponentType: string; M: number; N: number; K: number }>;
  };
}

export interface Bundle {
  readonly manifest: Manifest;
  /** The one whose results it prefers. */
  readonly engine: Engine;
  /** For `adapter.requestDevice`: the features and limits that the Plans use and the adapter has. */
  deviceDescriptor(adapter: GPUAdapter): GPUDeviceDescriptor;
  /** The Plan that `prepare` tries first. Compiles nothing. Throws a TunerError if there is none. */
  select(device: GPUDevice, call: Call): Selection;
  /** Compiles the best Plan that the device can run, or every piece of a range, and allocates its own buffers. */
  prepare(device: GPUDevice, call: Call, options?: { scratch?: Scratch }): Promise<Kernel>;
  /** Like `prepare`, of the Plans and ranges that are compiled already. Without `scratch`, such calls share the bundle's. */
  prepared(device: GPUDevice, call: Call, options?: { scratch?: Scratch }): Kernel;
  /** For calls to share. It starts empty, and grows to what the most demanding of them needs. */
  scratch(device: GPUDevice): Scratch;
}

export interface Scratch {
  /** Of the buffers that it holds. */
  readonly byteLength: number;
  /** Frees them. No Kernel that took it can run after that. */
  destroy(): void;
}

/** A number, a size's name, or an operator and its operands. */
export type Expr = number | string | Expr[];
export type Sizes = Record<string, number>;

/** To mean a whole range, write its shapes as its spec does: `["B", "T", 384]` or `["B*T", 384]`. */
export type Tensors = Record<string, { dtype: string; shape: Iterable<Expr | bigint> } | undefined>;

export interface Call {
  op: string;
  inputs: Tensors;
  /** All of them. Needed only where cases with these inputs and attributes differ in their outputs. */
  outputs?: Tensors;
  attrs?: Record<string, unknown>;
  /** For shapes with names: the sizes of the Kernel. One that is left out is at its largest. */
  sizes?: Sizes;
}

export interface Selection {
  readonly entry: CaseEntry;
  /** Its `source` and `measurement` are about `adapter`, which need not be this device. See also `verified`. */
  readonly choice: Choice & { config: Config };
  /** In a range: the one for these sizes, whose `config` is also the choice's. */
  readonly piece: Piece | null;
  /** By name, where the call lies in its range. Empty for a plain case. */
  readonly sizes: Readonly<Sizes>;
  /** These and the outputs have numbers for shapes, with the call's own leading sizes. */
  readonly inputs: Readonly<Record<string, { dtype: string; shape: number[] }>>;
  readonly outputs: Readonly<Record<string, { dtype: string; shape: number[] }>>;
  readonly plan: Plan;
  readonly adapter: Adapter | null;
  /** What `adapter` has in common with this device. Unless this is `engine`, its engine may be another. */
  readonly match: "name" | "architecture" | "vendor" | "engine" | "fallback";
  /** Why better Plans were passed over. */
  readonly skipped: readonly string[];
}

/** By the name of each input and output. A tensor in place has one name, and so one buffer. */
export type Buffers = Record<string, GPUBuffer | GPUBufferBinding>;

export interface Kernel extends Selection {
  /** The bytes that each input's and output's buffer must hold: the tensor's, rounded up to 16. */
  readonly byteLengths: Readonly<Record<string, number>>;
  /** The `GPUBufferUsage` flags that each of them must have: `STORAGE`, `UNIFORM` or both. */
  readonly usages: Readonly<Record<string, number>>;
  /** The Kernel for other sizes of its range. It compiles nothing, and ignores names that the range lacks. */
  at(sizes: Readonly<Record<string, number | bigint>>): Kernel;
  /** Checks the buffers and makes the bind groups, once. */
  bind(buffers: Buffers): Bound;
  /** `bind(buffers).run()`. */
  run(buffers: Buffers): Promise<void>;
  /** `bind(buffers).encode(target)`. */
  encode(target: GPUCommandEncoder | GPUComputePassEncoder, buffers: Buffers): void;
  /** Frees the buffers that `prepare` allocated for it alone, which the Kernels from its `at` use too. */
  destroy(): void;
}

/** A Kernel with its buffers. It may be encoded any number of times, and needs no freeing. */
export interface Bound {
  /** Records the Plan among the caller's own commands. Given an encoder, it opens a pass for itself. */
  encode(target: GPUCommandEncoder | GPUComputePassEncoder): void;
  /** Submits the Plan. Resolves once WebGPU has accepted it, which may be before it has run. */
  run(): Promise<void>;
}

export class TunerError extends Error {
  private constructor();
  readonly code:
    | "bundle"
    | "call"
    | "op"
    | "shape"
    | "attrs"
    | "outputs"
    | "adapter"
    | "feature"
    | "limit"
    | "compile"
    | "unprepared"
    | "buffer"
    | "device";
}

// The manifest. manifest.schema.json explains each field.

export type Value = number | string | boolean;
export type Config = Record<string, Value>;
export type Dims = Record<string, [least: number, most: number]>;
export type Source =
  | "measured"
  | "range"
  | "nearest_shape"
  | "same_architecture"
  | "same_vendor"
  | "all_hardware"
  | "default"
  | "look_alikes"
  | "unranked";

export interface Manifest {
  version: 3;
  generator: string;
  timings: string;
  adapters: Record<string, Adapter>;
  ops: Record<string, { cases: CaseEntry[]; configs: ConfigTable; shaders: string | null }>;
  plans: Record<string, Plan>;
  templates: Record<string, Template>;
}

export interface Adapter {
  /** Of an invited device, it is whatever its visitor typed: show it as text. */
  name: string;
  engine: Engine;
  vendor: string;
  architecture: string;
  software: boolean;
  backend: string | null;
  os: string | null;
  vendor_id: number;
  device_id: number;
}

export interface CaseEntry {
  name: string;
  /** Empty unless it is a range. */
  dims: Dims;
  inputs: Record<string, { dtype: string; shape: Expr[] }>;
  outputs: Record<string, { dtype: string; shape: Expr[] }>;
  attrs: Record<string, unknown>;
  attr_spellings: Record<string, unknown[]>;
  leading: { tensors: string[]; count: number; others: Record<string, Record<string, unknown[]>> } | null;
  choices: Choice[];
  fallback: Choice | null;
}

export interface Choice {
  adapter: string | null;
  source: Source;
  basis: string | null;
  /** Null for a range, like `plan`. */
  config: Config | null;
  plan: string | null;
  pieces: Piece[];
  limits: "portable" | "adapter";
  /** True only for a measured winner that was held to its kernel's reference. */
  verified: boolean;
  /** False where its kernel has none: at best, the Plan gave what the default config gives. */
  has_reference: boolean;
  checked_on: string[];
  stale: boolean;
  changed: string[];
  /** By input, the values that the Plan is meant for. Null is no bound. The module does not check them. */
  domain: Record<string, [lowest: number | null, highest: number | null]>;
  measurement: Measurement | null;
  /** True where its case has weights, which are timed from memory. */
  cold: boolean;
  rank: number;
}

export interface Piece {
  when: Expr;
  config: Config;
  template: string;
  /** At how many sizes it passed the strict checks. 0 for a guess. */
  checked: number;
  max_buffer_bytes: number;
}

export interface Measurement {
  /** For a range, at its largest sizes. */
  time_us: number;
  interval_us: [number, number];
  max_abs_error: number;
  protocol: string;
  settled: boolean;
  throttled: boolean;
  complete: boolean;
  regression: string | null;
  driver: string;
  measured_at: string;
  timed: { sizes: Sizes; time_us: number }[];
}

export interface ConfigTable {
  knobs: string[];
  rows: [
    dtype: string,
    shapes: Record<string, Expr[]>,
    attrs: Record<string, unknown>,
    adapter: string | null,
    source: Source,
    values: (Value | null)[],
    caseName: string,
    verified: boolean,
    piece?: { dims: Dims; when: Expr },
  ][];
}

export interface Binding<Size = number> {
  group: number;
  index: number;
  buffer: string;
  access: "read" | "read_write" | "uniform";
  values: string | null;
  size_bytes: Size | null;
}

export type Template = Plan<Expr, Binding<Expr> & { fields: [offset: number, type: "u32" | "i32" | "f32", value: Expr][] }>;

export interface Plan<Size = number, Slot = Binding> {
  inputs: Record<string, Size>;
  outputs: Record<string, Size>;
  scratch: Record<string, Size>;
  /** WebGPU's, and for matrix units each product, such as `subgroup-matrix-f16-f32-16x16x16`. */
  features: string[];
  language_features: string[];
  limits: Record<string, number>;
  passes: {
    shader: string;
    entry_point: string;
    bindings: Slot[];
    grid: [Size, Size, Size];
    constants: Record<string, number>;
  }[];
}
