// Runs one tool loop through each of the Vercel AI SDK's ways to reach us, whole and streamed.
import { createOpenAI } from "@ai-sdk/openai";
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { generateText, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const [baseURL, apiKey] = process.argv.slice(2);
const openai = createOpenAI({ baseURL, apiKey });
const compatible = createOpenAICompatible({ name: "ql3", baseURL, apiKey });
const findOrder = tool({
  inputSchema: z.object({ number: z.string() }),
  execute: async ({ number }) => number.slice(0, 6),
});

const answers = [];
for (const [provider, providerOptions] of [
  [compatible],
  [openai.chat],
  [openai.responses, { openai: { store: false } }],
]) {
  const request = {
    model: provider("support/chat"),
    prompt: "Where is my order?",
    tools: { find_order: findOrder },
    stopWhen: stepCountIs(3),
    providerOptions,
  };
  answers.push((await generateText(request)).text, await streamText(request).text);
}
console.log(JSON.stringify(answers));
