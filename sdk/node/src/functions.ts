// What an application offers a script. The library checks names against JavaScript's own.
import { RunHostFunctionError } from "./errors.js";
import type { CallEvent } from "./events.js";
import { marksOf } from "./marks.js";
import type { Field } from "./native.js";
import type { HostFunctionGroup, HostGlobals, RunModuleLoader } from "./types.js";

type Place = [groups: HostGlobals, namespace: string, member?: string];

export interface Callable {
  owner: object | undefined;
  hostFunction: (...args: never[]) => unknown;
}

function own<VALUE>(object: Record<string, VALUE> | undefined, key: string): VALUE | undefined {
  return object && Object.hasOwn(object, key) ? object[key] : undefined;
}

function isName(name: string): boolean {
  return /^[A-Za-z_$][\w$]*$/.test(name) && !name.startsWith("__run");
}

function keysOf(object: object, describe: (key: string) => string): string[] {
  const keys = Object.getOwnPropertyNames(object);
  const hidden = keys.find((key) => !Object.prototype.propertyIsEnumerable.call(object, key));
  if (hidden !== undefined) throw new TypeError(`${describe(hidden)} must be enumerable.`);
  return keys;
}

export class Offer {
  readonly commands: Field[] = [];
  readonly #namespaces = new Set<string>();
  readonly #places = new Map<string, Place>();
  #loader: RunModuleLoader | undefined;

  addGroups(groups: HostGlobals, flags: number): this {
    for (const namespace of keysOf(groups, (key) => `Host function namespace "${key}"`)) {
      const group = groups[namespace];
      if (!isName(namespace)) throw new TypeError(`Invalid host function namespace: ${namespace}`);
      const isGroup = typeof group === "object" && group !== null && !Array.isArray(group);
      if (!isGroup && typeof group !== "function") {
        throw new TypeError(
          `Host function namespace "${namespace}" must be an object, or else a function.`,
        );
      }
      if (this.#namespaces.has(namespace)) {
        throw new TypeError(
          `Host function namespace "${namespace}" cannot be both asynchronous and synchronous.`,
        );
      }
      this.#namespaces.add(namespace);
      if (typeof group !== "function") this.#addGroup(groups, namespace, group, flags);
      else this.#add(namespace, flags | marksOf(group).flags, [groups, namespace]);
    }
    return this;
  }

  #add(name: string, flags: number, place: Place): void {
    this.commands.push("function", name, String(flags));
    this.#places.set(name, place);
  }

  #addGroup(groups: HostGlobals, namespace: string, group: HostFunctionGroup, flags: number): void {
    const members = keysOf(group, (key) => `Host function "${namespace}.${key}"`);
    if (!members.length) this.commands.push("function", `${namespace}.`, String(flags));
    for (const member of members) {
      const name = `${namespace}.${member}`;
      const hostFunction = group[member];
      if (!isName(member)) throw new TypeError(`Invalid host function name: ${name}`);
      if (typeof hostFunction !== "function") {
        throw new TypeError(`Host function "${name}" must be a function.`);
      }
      this.#add(name, flags | marksOf(hostFunction).flags, [groups, namespace, member]);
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

  /** As in `run`, a function is looked up at each call, so that it can be swapped or withdrawn. */
  find({ name, isLoader }: CallEvent): Callable {
    if (isLoader) {
      const method = name.endsWith(".load") ? this.#loader?.load : this.#loader?.normalize;
      return { owner: this.#loader, hostFunction: method ?? ((specifier) => specifier) };
    }
    const [groups, namespace, member] = this.#places.get(name) as Place;
    const owner = member === undefined ? groups : (own(groups, namespace) as HostFunctionGroup);
    const hostFunction = own(owner, member ?? namespace);
    if (typeof hostFunction === "function") return { owner, hostFunction };
    throw new RunHostFunctionError(`Unknown host function: ${name}`);
  }
}
