// Usage: node gateway.mjs legacy|auto URL SERVERS
//
// Waits until that many servers are listed. Then uses every server behind a gateway through the official client, and
// prints what happened.
import { Client, StreamableHTTPClientTransport } from '@modelcontextprotocol/client';

const [mode, url, servers] = process.argv.slice(2);
const client = new Client({ name: 'test', version: '1' }, { capabilities: { sampling: {}, elicitation: { form: {} } }, versionNegotiation: { mode } });
client.setRequestHandler('sampling/createMessage', () => ({ model: 'm', role: 'assistant', content: { type: 'text', text: 'the-sample' } }));
client.setRequestHandler('elicitation/create', ({ params: { message } }) => {
  console.log('asked', JSON.stringify(message));
  if (!message.startsWith('Assay:')) return { action: 'accept', content: { name: 'the-name' } };
  return message.includes('unwanted') ? { action: 'decline' } : { action: 'accept', content: {} };
});
await client.connect(new StreamableHTTPClientTransport(new URL(url)));
console.log('revision', client.getNegotiatedProtocolVersion());

const calls = {
  'echo': [{ message: 'wanted é' }, { message: 'unwanted' }],
  'ask': [{}],
  'trigger-sampling-request': [{ prompt: 'p' }],
  'trigger-elicitation-request': [{}],
  'trigger-long-running-operation': [{ duration: 0.2, steps: 2 }],
};
// A list leaves out a server that is slow to start.
let tools = [];
for (let tries = 0; tries < 100 && new Set(tools.map(({ name }) => name.split('.')[0])).size < servers; tries++) {
  ({ tools } = await client.listTools());
}
for (const { name } of tools) {
  for (const given of calls[name.split('.')[1]] ?? []) {
    const called = client.callTool({ name, arguments: given }, { onprogress: ({ total }) => total && console.log(name, 'the-progress') });
    console.log(name, await called.then(({ content }) => JSON.stringify(content.map((block) => block.text)), (error) => `refused: ${error.message}`));
  }
}
const [{ name }] = (await client.listPrompts()).prompts;
console.log('prompt', name, (await client.getPrompt({ name })).messages.length);
const [{ uri }] = (await client.listResources()).resources;
console.log('read', (await client.readResource({ uri })).contents[0].uri);
await client.close();
