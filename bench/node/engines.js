// The two packages under test. Neither is imported here, so that a first run can be timed.
export const ENGINES = {
  cordon: new URL("../../sdk/node/dist/index.js", import.meta.url).href,
  run: new URL("../../.deps/peers/node_modules/run/dist/index.js", import.meta.url).href,
};
