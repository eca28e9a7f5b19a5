// The client that the conformance suite drives: it logs in to the given URL, in the browser's place, and captures it.
import { spawn, spawnSync } from "node:child_process";
import { createInterface } from "node:readline";

const url = process.argv.at(-1);
const given = JSON.parse(process.env.MCP_CONFORMANCE_CONTEXT ?? "{}");
const client = given.client_id ? ["--client-id", given.client_id, "--client-secret", given.client_secret, "--issuer", given.issuer] : [];

async function logIn() {
  const login = spawn("assay", ["login", "--no-browser", "--url", url, ...client], { stdio: ["ignore", "inherit", "pipe"] });
  const status = new Promise((resolve) => login.on("close", resolve));
  for await (const line of createInterface({ input: login.stderr })) {
    console.error(line);
    const page = line.match(/^To go on, log in at (.*)/);
    if (page) await fetch(page[1]);
  }
  return status;
}

// As a person would, it logs in whenever the error says so.
for (let logins = 0; ; logins++) {
  const capture = spawnSync("assay", ["capture", "--name", "org.example/suite", "--version", "1", "-o", "-", "--url", url], { encoding: "utf8" });
  console.error(capture.stderr);
  if (logins == 2 || !capture.stderr.includes("assay login")) process.exit(capture.status);
  if (await logIn()) process.exit(1);
}
