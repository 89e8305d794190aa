// Runs a command in a microVM, and then lets a script use the same one.
// On Node 24, or in TypeScript, `await using sandbox = …` replaces the try and finally.
import { run, Sandbox } from "@cordon/sdk";

const sandbox = await Sandbox.create({ env: { LC_ALL: "C" } });
try {
  await sandbox.writeFile("fruit.txt", "pear\napple\npear\n");
  const { stdout } = await sandbox.exec(["sort", "-u", "fruit.txt"]);
  console.log(stdout.trim());

  const { value } = await run({
    source: `const { stdout } = await sandbox.exec(["grep", "-c", input, "fruit.txt"]);
             return Number(stdout);`,
    input: "pear",
    hostFunctions: { sandbox: sandbox.hostFunctions() },
  });
  console.log(value);
} finally {
  await sandbox.close();
}
