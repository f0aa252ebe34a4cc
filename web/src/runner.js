// The worker that runs exported models.

import { expose } from "comlink";
import wasm from "onnxruntime-web/ort-wasm-simd-threaded.wasm?url";
import { env, InferenceSession, Tensor } from "onnxruntime-web/wasm";

env.wasm.numThreads = 1;
let current = {};

/** The runtime is fetched here, since ONNX Runtime never tries again after it has failed to. */
async function open(id, graph) {
  if (current.id === id) return current.session;
  env.wasm.wasmBinary ??= await (await fetch(wasm)).arrayBuffer();
  const session = await InferenceSession.create(new Uint8Array(graph));
  await current.session?.release();
  current = { id, session };
  return session;
}

async function run(id, graph, inputs) {
  const feed = Object.entries(inputs).map(([name, parts]) => [name, new Tensor(...parts)]);
  const outputs = await (await open(id, graph)).run(Object.fromEntries(feed));
  return Object.fromEntries(Object.entries(outputs).map(([name, { data }]) => [name, [...data]]));
}

let queue = Promise.resolve();
const inTurn = (work) => {
  queue = queue.then(work, work);
  return queue;
};

expose({
  load: (id, graph) => inTurn(() => open(id, graph).then(() => true)),
  run: (id, graph, inputs) => inTurn(() => run(id, graph, inputs)),
});
