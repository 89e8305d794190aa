/** Reaches the classes of `@vercel/sandbox` as Node loads them, from either kind of module. */
import Module, { type LoadFnOutput } from "node:module";
import { ADAPTER_KEY, adaptModule, type ClassName, classOfFile } from "./sources.js";

type Adapter = (name: ClassName, value: unknown) => unknown;
type Load = (url: string, context: object) => LoadFnOutput;

interface CommonJsModule {
  exports: Record<string, unknown>;
  _compile(source: string, path: string, ...rest: unknown[]): unknown;
}

interface SynchronousHooks {
  registerHooks?(hooks: { load(url: string, context: object, next: Load): LoadFnOutput }): void;
}

function interceptCommonJs(adapt: Adapter): void {
  const prototype = Module.prototype as unknown as CommonJsModule;
  const original = prototype._compile;
  prototype._compile = function (source, path, ...rest) {
    const result = original.call(this, source, path, ...rest);
    const name = classOfFile(path);
    if (name && this.exports[name]) this.exports[name] = adapt(name, this.exports[name]);
    return result;
  };
}

function interceptEsModules(adapt: Adapter): void {
  Object.defineProperty(globalThis, Symbol.for(ADAPTER_KEY), { value: adapt, configurable: true });
  const { registerHooks } = Module as SynchronousHooks;
  if (registerHooks) {
    registerHooks({ load: (url, context, next) => adaptModule(url, next(url, context)) });
  } else {
    Module.register("./vercel-loader.js", import.meta.url);
  }
}

export function interceptModules(adapt: Adapter): void {
  interceptCommonJs(adapt);
  interceptEsModules(adapt);
}
