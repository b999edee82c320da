// Runs the real AG-UI client. Reads a JSON command per stdin line and prints its JSON result.
import { createInterface } from "node:readline";

const [library, url, key, headers] = process.argv.slice(2);
const { HttpAgent } = await import(library);
const agent = new HttpAgent({ url, headers: { Authorization: `Bearer ${key}`, ...JSON.parse(headers) } });

for await (const line of createInterface({ input: process.stdin })) {
  const { add = [], abortAt, ...parameters } = JSON.parse(line);
  const events = [];
  const onEvent = ({ event }) => void events.push(event);
  const onMessagesChanged = () => void (events.at(-1)?.type === abortAt && agent.abortRun());
  agent.addMessages(add);
  const error = await agent.runAgent(parameters, { onEvent, onMessagesChanged }).then(() => null, String);
  const { messages, pendingInterrupts: interrupts, threadId } = agent;
  console.log(JSON.stringify({ events, error, messages, interrupts, threadId }));
}
