// A program that runs .tflite files in LiteRT.js, on its Wasm back end: `node runner.mjs FOLDER_OF_THE_PACKAGE`.
// process.py describes what it reads and writes.

import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";
import { runInThisContext } from "node:vm";

const folder = process.argv[2];
const ARRAYS = { float32: Float32Array, int32: Int32Array, uint8: Uint8Array };

// LiteRT.js loads its Wasm as a web worker would, with a script that expects CommonJS under Node.
Object.assign(globalThis, {
  self: globalThis,
  require: createRequire(import.meta.url),
  __dirname: join(folder, "wasm"),
  importScripts: (path) => runInThisContext(readFileSync(path, "utf8")),
});
console.log = console.info = console.error;

const { loadLiteRt, loadAndCompile, Tensor } = await import(pathToFileURL(join(folder, "dist", "index.js")));
await loadLiteRt(join(folder, "wasm") + "/");

let model, runner;
const methods = {
  async open({ path, signature }) {
    model?.delete();
    model = await loadAndCompile(new Uint8Array(readFileSync(path)), { accelerator: "wasm" });
    runner = model.signatures[signature] ?? model;
  },
  async run({ inputs, outputs }) {
    const given = Object.fromEntries(inputs.map((port) => [port.name, decoded(port)]));
    const found = await runner.run(given);
    const results = outputs.map((port) => encoded(found[port.name]));
    [...Object.values(given), ...Object.values(found)].forEach((tensor) => tensor.delete());
    return results;
  },
};

function decoded({ dtype, shape, data }) {
  return new Tensor(new ARRAYS[dtype](new Uint8Array(Buffer.from(data, "base64")).buffer), shape);
}

function encoded(tensor) {
  const array = tensor.toTypedArray();
  const data = Buffer.from(array.buffer, array.byteOffset, array.byteLength).toString("base64");
  return { dtype: tensor.type.dtype, shape: [...tensor.type.layout.dimensions], data };
}

for await (const line of createInterface({ input: process.stdin })) {
  const [method, parameters] = JSON.parse(line);
  const reply = await methods[method](parameters).then(
    (result) => ({ result: result ?? null }),
    (error) => ({ error: String(error?.message ?? error) }),
  );
  process.stdout.write(JSON.stringify(reply) + "\n");
}
