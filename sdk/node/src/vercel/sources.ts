/** Which files of `@vercel/sandbox` have a class to adapt, and what an ES module gains for that. */
import { readFileSync } from "node:fs";
import type { LoadFnOutput } from "node:module";
import { fileURLToPath } from "node:url";

const CLASS_OF_FILE = {
  sandbox: "Sandbox",
  session: "Session",
  "api-client/base-client": "BaseClient",
} as const;

export type ClassName = (typeof CLASS_OF_FILE)[keyof typeof CLASS_OF_FILE];

/** Of the global symbol that holds the function which adapts a class. */
export const ADAPTER_KEY = "@cordon/sdk/vercel";

/** By its manifest, since an alias gives its folder another name. */
function isVercelsPackage(folder: string): boolean {
  try {
    return JSON.parse(readFileSync(`${folder}/package.json`, "utf8")).name === "@vercel/sandbox";
  } catch {
    return false;
  }
}

export function classOfFile(path: string): ClassName | undefined {
  const [, folder, file] = /^(.*)\/dist\/([a-z/-]+)\.c?js$/.exec(path) ?? [];
  if (!folder || !file || !Object.hasOwn(CLASS_OF_FILE, file)) return undefined;
  return isVercelsPackage(folder) ? CLASS_OF_FILE[file as keyof typeof CLASS_OF_FILE] : undefined;
}

export function adaptModule(url: string, loaded: LoadFnOutput): LoadFnOutput {
  const isModuleFile = loaded.format === "module" && url.startsWith("file:");
  const name = isModuleFile ? classOfFile(fileURLToPath(url)) : undefined;
  if (!name || !loaded.source) return loaded;

  const { source } = loaded;
  const text = typeof source === "string" ? source : new TextDecoder().decode(source);
  const adapter = `globalThis[Symbol.for("${ADAPTER_KEY}")]`;
  return { ...loaded, source: `${text}\n${name} = ${adapter}("${name}", ${name});\n` };
}
