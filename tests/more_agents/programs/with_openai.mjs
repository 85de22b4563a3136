// The tool runner of OpenAI's Node SDK: with_openai.mjs OpenAI|AzureOpenAI [OPTIONS AS JSON]
import { spawnSync } from "node:child_process";
import * as sdk from "openai";

const [name, options = "{}"] = process.argv.slice(2);
const bash = {
  name: "bash",
  description: "Runs a shell command.",
  parameters: { type: "object", properties: { command: { type: "string" } } },
  parse: JSON.parse,
  function: ({ command }) => `ran with status ${spawnSync(command, { shell: true }).status}`,
};
const runner = new sdk[name](JSON.parse(options)).chat.completions.runTools({
  model: "gpt-4.1",
  stream: true,
  messages: [{ role: "user", content: "Go." }],
  tools: [{ type: "function", function: bash }],
});
console.log(await runner.finalContent());
