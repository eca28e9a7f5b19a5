// Usage: node client.mjs legacy|auto (URL | COMMAND…)
//
// Uses a server through the official client, and prints what came back.
import { Client, StreamableHTTPClientTransport } from '@modelcontextprotocol/client';
import { StdioClientTransport } from '@modelcontextprotocol/client/stdio';

const [mode, command, ...args] = process.argv.slice(2);
const client = new Client({ name: 'test', version: '1' }, {
  capabilities: { roots: {}, sampling: { tools: {} }, elicitation: { form: {}, url: {} } },
  versionNegotiation: { mode },
});
client.setRequestHandler('roots/list', () => ({ roots: [{ uri: 'file:///the-root' }] }));
client.setRequestHandler('sampling/createMessage', () => ({ model: 'm', role: 'assistant', content: { type: 'text', text: 'the-sample' } }));
client.setRequestHandler('elicitation/create', () => ({ action: 'accept', content: { name: 'the-name' } }));
await client.connect(command.startsWith('http://')
  ? new StreamableHTTPClientTransport(new URL(command))
  : new StdioClientTransport({ command, args, env: process.env }));
console.log('revision', client.getNegotiatedProtocolVersion());

const calls = {
  'echo': { message: 'héllo' },
  'ask': {},
  'get-roots-list': {},
  'trigger-sampling-request': { prompt: 'p' },
  'trigger-elicitation-request': {},
  'trigger-long-running-operation': { duration: 0.2, steps: 2 },
};
const onprogress = () => console.log('the-progress');
for (const { name } of (await client.listTools()).tools) {
  if (calls[name]) console.log(JSON.stringify(await client.callTool({ name, arguments: calls[name] }, { onprogress })));
}
await client.close();
