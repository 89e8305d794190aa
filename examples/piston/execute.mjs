// Runs a Python program in a fresh microVM, with the client that is published for Piston.
//
//   export CORDON_KEY=$(cordon key create --tenant acme --role agent)
//   cordon serve &                  # with --allow-emulation where there is no KVM
//   npm install piston-client && node execute.mjs
import piston from "piston-client";

// The client has no option for a key, but it sends one that is part of the URL.
const server = new URL(process.env.CORDON_URL ?? "http://127.0.0.1:7070");
server.username = process.env.CORDON_KEY;
const client = piston({ server: server.href });

const result = await client.execute({
  language: "python",
  files: [
    { name: "main.py", content: "import sys, stats\nprint(sys.argv[1], stats.mean(input()))" },
    { name: "stats.py", content: "def mean(s): return sum(map(int, s.split())) / len(s.split())" },
  ],
  args: ["mean:"],
  stdin: "3 4 8",
  runTimeout: 30_000,
});

if (result.success === false) throw new Error(result.error.message);
process.stdout.write(result.run.output);
process.exitCode = result.run.code ?? 1;
