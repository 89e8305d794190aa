/** The hook for a Node before 22.15, which runs it on a thread of its own. */
import type { LoadHook } from "node:module";
import { adaptModule } from "./sources.js";

export const load: LoadHook = async (url, context, next) =>
  adaptModule(url, await next(url, context));
