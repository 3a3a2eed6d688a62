// The Vercel AI SDK as its guides first use it. check_frameworks.py gives it the address and the model's name.
import assert from 'node:assert/strict';
import { anthropic } from '@ai-sdk/anthropic';
import { openai } from '@ai-sdk/openai';
import { Output, generateText, stepCountIs, streamText, tool } from 'ai';
import { z } from 'zod';

const name = process.argv[2];
for (const model of [openai(name), openai.chat(name), anthropic(name)]) {
  const prompt = 'What is the capital of France?';
  const { text } = await generateText({ model, prompt });
  assert.match(text, /Paris/);

  let streamed = '';
  for await (const piece of streamText({ model, prompt }).textStream) streamed += piece;
  assert.equal(streamed, text);

  const { output } = await generateText({ model, prompt, output: Output.object({ schema: z.object({ city: z.string() }) }) });
  assert.equal(output.city, 'Paris');

  const weather = tool({
    description: 'Get the current weather in a city',
    inputSchema: z.object({ city: z.string() }),
    execute: async ({ city }) => ({ city, temperature: '17 C' }),
  });
  const loop = streamText({ model, prompt: 'What is the weather in Paris?', tools: { weather }, stopWhen: stepCountIs(3) });
  assert.match(await loop.text, /17/);
  console.log(`${model.provider}: ${await loop.text}`);
}
