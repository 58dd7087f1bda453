// The licences of the code that the bundles contain.
import { readFile } from "node:fs/promises";

/** Compiled into the WebAssembly of @hpcc-js/wasm-graphviz, whose package lacks their licences. */
const COMPILED_IN = {
  "Graphviz (source: https://gitlab.com/graphviz/graphviz)": "licences/graphviz.txt",
  Expat: "licences/expat.txt",
};

/** Fails for a bundled package that has no licence file, rather than ship it without one. */
export async function licences(inputs) {
  const folders = inputs.flatMap((path) => /^.*node_modules\/(?:@[^/]+\/)?[^/]+/.exec(path) ?? []);
  const files = { ...COMPILED_IN };
  for (const folder of new Set(folders)) {
    const { name, version } = JSON.parse(await readFile(`${folder}/package.json`, "utf8"));
    files[`${name} ${version}`] = `${folder}/LICENSE`;
  }
  const section = async ([title, file]) => `===== ${title}\n\n${await readFile(file, "utf8")}`;
  return (await Promise.all(Object.entries(files).map(section))).join("\n\n");
}
