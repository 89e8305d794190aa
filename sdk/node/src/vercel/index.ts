/**
 * `node --import @cordon/sdk/vercel app.js` points every copy of `@vercel/sandbox` in a program at
 * the server that `CORDON_URL` and `CORDON_KEY` name.
 */
import { adaptClass } from "./classes.js";
import { interceptModules } from "./modules.js";
import { redirectFetch, refuseOtherTransports } from "./transport.js";

// The `sandbox` command would report the ids of sandboxes to Vercel.
process.env.VERCEL_SANDBOX_TELEMETRY_DISABLED = "1";

refuseOtherTransports();
redirectFetch();
interceptModules(adaptClass);
