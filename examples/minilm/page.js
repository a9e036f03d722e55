// The page: loads the bundle, the tokenizer and the weights, and ranks the lines whenever the text changes.

import { loadModel, MAX_BATCH, MAX_LENGTH, WIDTH } from "./model.js";

const HUB = "https://huggingface.co/sentence-transformers/all-MiniLM-L6-v2/resolve/main/";
const MAX_LINES = 1000;
const MAX_CHARACTERS = 10_000;
const $ = (id) => document.getElementById(id);

/** Shows what `work` throws. */
async function attempt(work) {
  $("error").textContent = "";
  try {
    await work();
  } catch (error) {
    $("error").textContent = error.message;
    $("status").textContent = "";
    $("ranking").replaceChildren();
  }
}

const failWith = (message) => () => Promise.reject(new Error(message));

async function start() {
  const adapter = await navigator.gpu?.requestAdapter({ powerPreference: "high-performance" });
  if (!adapter) throw new Error("This browser offers no WebGPU here. It needs a GPU, and a page from https or localhost.");
  const { loadBundle } = await import("./bundle/tuner.js").catch(
    failWith("There is no bundle. Run `tuner export --spec specs --out bundle` in this page's folder."),
  );
  const { Tokenizer } = await import("@huggingface/tokenizers").catch(
    failWith("There is no tokenizer. Run `npm install` in this page's folder."),
  );
  const bundle = await loadBundle();
  const device = await adapter.requestDevice(bundle.deviceDescriptor(adapter));
  // Otherwise a failure on the GPU would show only as wrong scores.
  device.onuncapturederror = ({ error }) => attempt(failWith(`WebGPU failed: ${error.message}`));
  device.lost.then(({ message }) => attempt(failWith(`The GPU was lost; reload the page. ${message}`)));

  const load = async (open) => {
    $("source").inert = true;
    await attempt(async () => {
      $("status").textContent = "Loading the model…";
      const json = async (name) => (await open(name)).json().catch(failWith(`${name} is not JSON.`));
      const tokenizer = new Tokenizer(await json("tokenizer.json"), await json("tokenizer_config.json"));
      const file = await (await open("model.safetensors")).arrayBuffer();
      $("status").textContent = "Compiling the kernels…";
      search(await loadModel(device, bundle, file), tokenizer);
    });
    $("source").inert = false;
  };
  $("source").onsubmit = (event) => {
    event.preventDefault();
    load(fromAddress);
  };
  $("folder").onchange = () => load(fromFolder);
  $("address").value = new URLSearchParams(location.search).get("model") ?? HUB;
  $("source").hidden = false;
}

async function fromAddress(name) {
  const url = $("address").value.trim().replace(/\/?$/, `/${name}`);
  const response = await fetch(url).catch(failWith(`Cannot reach ${url}. Is it online, and open to other sites (CORS)?`));
  if (!response.ok) throw new Error(`Cannot load ${url}: HTTP status ${response.status}.`);
  return response;
}

function fromFolder(name) {
  const file = [...$("folder").files].find(({ webkitRelativePath }) => webkitRelativePath.split("/")[1] === name);
  if (!file) throw new Error(`The folder has no ${name}.`);
  return new Response(file);
}

function search(model, tokenizer) {
  // The model runs one batch at a time, so a change waits for the last ranking, and only the newest is ranked.
  let [running, changes] = [Promise.resolve(), 0];
  $("search").oninput = () => {
    const change = ++changes;
    running = running.then(() => change === changes && attempt(() => rank(model, tokenizer)));
  };
  $("source").hidden = true;
  $("search").hidden = false;
  $("search").oninput();
}

// By text, so that typing computes only what changed.
let embeddings = new Map();

async function rank(model, tokenizer) {
  const query = $("query").value;
  const lines = $("lines").value.split("\n").filter((line) => line.trim());
  if (lines.length > MAX_LINES) throw new Error(`There are ${lines.length} lines; the page takes ${MAX_LINES}.`);
  embeddings = new Map([query, ...lines].map((text) => [text, embeddings.get(text)]));
  const fresh = [...embeddings.keys()].filter((text) => !embeddings.get(text));
  // Texts of like length share a batch, which then needs little padding.
  const work = fresh.map((text) => ({ text, ids: tokenize(tokenizer, text) })).sort((a, b) => a.ids.length - b.ids.length);

  const began = performance.now();
  for (let first = 0; first < work.length; first += MAX_BATCH) {
    const batch = work.slice(first, first + MAX_BATCH);
    const states = await model.run(batch.map(({ ids }) => ids));
    batch.forEach(({ text }, index) => embeddings.set(text, pool(states[index])));
  }
  const took = (performance.now() - began).toFixed(1);

  const score = (line) => dot(embeddings.get(query), embeddings.get(line));
  const ranked = lines.map((line) => [line, score(line)]).sort((a, b) => b[1] - a[1]);
  $("ranking").replaceChildren(...ranked.map(row));
  $("status").textContent = `Embedded ${work.length} new text${work.length === 1 ? "" : "s"} in ${took} ms.`;
}

function tokenize(tokenizer, text) {
  const refuse = (count, most, unit) => {
    throw new Error(`“${text.slice(0, 30)}…” is too long: it has ${count} ${unit}, and the limit is ${most}.`);
  };
  if (text.length > MAX_CHARACTERS) refuse(text.length, MAX_CHARACTERS, "characters");
  const { ids } = tokenizer.encode(text);
  if (ids.length > MAX_LENGTH) refuse(ids.length, MAX_LENGTH, "tokens");
  return ids;
}

/** A text's embedding is the mean of its tokens' states, scaled to length 1. */
function pool(state) {
  const sum = new Float32Array(WIDTH);
  for (let index = 0; index < state.length; index++) sum[index % WIDTH] += state[index];
  const length = Math.hypot(...sum);
  return sum.map((value) => value / length);
}

const dot = (a, b) => a.reduce((sum, value, index) => sum + value * b[index], 0);

function row([line, score]) {
  const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
  const item = element("li");
  item.append(element("b", { textContent: score.toFixed(2) }), element("meter", { value: score, ariaHidden: true }), line);
  return item;
}

attempt(start);
