// Serves one request in a process of its own: node app.js JSON. Each effect is a line in a file.
import { appendFileSync } from "node:fs";
import { codeMode } from "@cordon/sdk/ai";
import { anything, SOURCE, turn } from "./chat.js";
import { mockModel, obedient } from "./model.js";

const { effects, messages, options = {}, answers, dies } = JSON.parse(process.argv[2]);

function execute({ id }) {
  appendFileSync(effects, `${id}\n`);
  if (id === dies) process.kill(process.pid, "SIGKILL");
  return `did ${id}`;
}

const requests = [];
if (answers) {
  options.onApproval = (request) => {
    requests.push(request);
    return answers[request.toolName];
  };
}
const tools = { note: anything(execute), refund: anything(execute, { needsApproval: true }) };
const model = mockModel(obedient({ source: SOURCE }));
const { history, shown, said } = await turn(codeMode(tools, options), model, messages);
console.log(JSON.stringify({ history, shown, said, requests }));
