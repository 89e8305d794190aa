// What an application offers a script. The library checks names against JavaScript's own.
import { RunHostFunctionError } from "./errors.js";
import { flagsOf } from "./marks.js";
import type { Field } from "./native.js";
import type { HostFunctionGroup, HostFunctions, RunModuleLoader } from "./types.js";

export type Callable = (args: unknown[]) => unknown;

function isName(name: string): boolean {
  return /^[A-Za-z_$][\w$]*$/.test(name) && !name.startsWith("__run");
}

function keysOf(object: object, describe: (key: string) => string): string[] {
  const keys = Object.getOwnPropertyNames(object);
  const hidden = keys.find((key) => !Object.prototype.propertyIsEnumerable.call(object, key));
  if (hidden !== undefined) throw new TypeError(`${describe(hidden)} must be enumerable.`);
  return keys;
}

/** As in `run`, the function is looked up at each call, so that one can be swapped or withdrawn. */
function callMember(group: HostFunctionGroup, member: string, name: string): Callable {
  return (args) => {
    const hostFunction = Object.hasOwn(group, member) && group[member];
    if (typeof hostFunction !== "function") {
      throw new RunHostFunctionError(`Unknown host function: ${name}`);
    }
    return hostFunction.apply(group, args as never[]);
  };
}

export class Offer {
  readonly commands: Field[] = [];
  readonly callables = new Map<string, Callable>();
  readonly #namespaces = new Set<string>();
  #loader: RunModuleLoader | undefined;

  addGroups(groups: HostFunctions, flags: number): this {
    for (const namespace of keysOf(groups, (key) => `Host function namespace "${key}"`)) {
      const group = groups[namespace];
      if (!isName(namespace)) throw new TypeError(`Invalid host function namespace: ${namespace}`);
      if (typeof group !== "object" || group === null || Array.isArray(group)) {
        throw new TypeError(`Host function namespace "${namespace}" must be an object.`);
      }
      if (this.#namespaces.has(namespace)) {
        throw new TypeError(
          `Host function namespace "${namespace}" cannot be both asynchronous and synchronous.`,
        );
      }
      this.#namespaces.add(namespace);
      this.#addGroup(namespace, group, flags);
    }
    return this;
  }

  #addGroup(namespace: string, group: HostFunctionGroup, flags: number): void {
    const members = keysOf(group, (key) => `Host function "${namespace}.${key}"`);
    if (!members.length) this.commands.push("function", `${namespace}.`, String(flags));
    for (const member of members) {
      const name = `${namespace}.${member}`;
      const hostFunction = group[member];
      if (!isName(member)) throw new TypeError(`Invalid host function name: ${name}`);
      if (typeof hostFunction !== "function") {
        throw new TypeError(`Host function "${name}" must be a function.`);
      }
      this.commands.push("function", name, String(flags | flagsOf(hostFunction)));
      this.callables.set(name, callMember(group, member, name));
    }
  }

  addLoader(loader: RunModuleLoader): void {
    if (
      typeof loader?.load !== "function" ||
      !["function", "undefined"].includes(typeof loader.normalize) ||
      !["string", "undefined"].includes(typeof loader.identity)
    ) {
      throw new TypeError(
        "Invalid moduleLoader: it needs load(), and may have normalize() and a string as identity.",
      );
    }
    this.#loader = loader;
    this.commands.push("option", "loaderIdentity", loader.identity ?? "");
  }

  /** With an importer it gives the module's name, and without one its source. */
  askLoader([specifier, importer]: unknown[]): unknown {
    const loader = this.#loader;
    if (importer === undefined) return loader?.load(specifier as string);
    return loader?.normalize
      ? loader.normalize(specifier as string, importer as string)
      : specifier;
  }
}
