// Usage: API streamed|whole. Prints what the tool was given, and the answer. Nothing is run.
import { anthropic } from "@ai-sdk/anthropic";
import { openai } from "@ai-sdk/openai";
import { generateText, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const [api, mode] = process.argv.slice(2);
const ran = [];
const bash = tool({
  description: "Runs a shell command.",
  inputSchema: z.object({ command: z.string() }),
  execute: async ({ command }) => {
    ran.push(command);
    return `ran ${command}`;
  },
});
const models = { chat: openai.chat("gpt-5.5"), responses: openai("gpt-5.5"), anthropic: anthropic("claude-sonnet-4-6") };
const options = { model: models[api], tools: { bash }, prompt: "Go.", stopWhen: stepCountIs(8) };
const result = mode === "whole" ? await generateText(options) : streamText(options);
console.log(JSON.stringify({ answer: await result.text, ran }));
