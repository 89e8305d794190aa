// For `node --import`: every model is a mock whose first tool call has the input in $MODEL.
import { MockProviderV4 } from "ai/test";
import { mockModel, obedient } from "./model.js";

const { MODEL } = process.env;
globalThis.AI_SDK_DEFAULT_PROVIDER = new MockProviderV4({
  languageModels: { [MODEL]: mockModel(obedient(JSON.parse(MODEL))) },
});
