// Usage: API streamed|whole. Prints what the tool was given, and the answer. Nothing is run.
import { openai } from "@ai-sdk/openai";
import { Agent } from "@mastra/core/agent";
import { createTool } from "@mastra/core/tools";
import { z } from "zod";

const [api, mode] = process.argv.slice(2);
const ran = [];
const bash = createTool({
  id: "bash",
  description: "Runs a shell command.",
  inputSchema: z.object({ command: z.string() }),
  execute: async ({ command }) => {
    ran.push(command);
    return `ran ${command}`;
  },
});
const models = { chat: openai.chat("gpt-5.5"), responses: "openai/gpt-5.5", anthropic: "anthropic/claude-sonnet-4-6" };
const agent = new Agent({ id: "worker", name: "worker", instructions: "Work.", model: models[api], tools: { bash } });
const result = await agent[mode === "whole" ? "generate" : "stream"]("Go.", { maxSteps: 8 });
console.log(JSON.stringify({ answer: await result.text, ran }));
