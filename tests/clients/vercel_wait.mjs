// Waits with the published @vercel/sandbox for a command that ends once it is given a file.
import { Sandbox } from "../../.deps/clients/node_modules/@vercel/sandbox/dist/index.js";
import { vercelOptions } from "../../sdk/node/dist/index.js";

const options = vercelOptions();
const fetch = (url, init) =>
  options.fetch(url, {
    ...init,
    headers: { ...Object.fromEntries(new Headers(init.headers)), "x-forwarded-proto": "http" },
  });
const sandbox = await Sandbox.get({ ...options, fetch, name: process.env.NAME });
const args = ["-c", "until [ -e go ]; do sleep 0.1; done; exit 7"];
const command = await sandbox.runCommand({ cmd: "sh", args, detached: true });
console.log((await command.wait()).exitCode);
