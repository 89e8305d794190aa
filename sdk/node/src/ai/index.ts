// This entry is bundled apart. It imports the rest by the package's name, so there is one copy.
export { codeMode } from "./code-mode.js";
export { codeModeDenials } from "./denials.js";
export { executeCode } from "./execute-code.js";
export { codeModeApproval } from "./policy.js";
export type * from "./types.js";
