// Usage: node confirm.mjs legacy|auto (URL | COMMAND…)
//
// Makes calls that a policy wants confirmed, through the official client, and prints what happened.
import { Client, StreamableHTTPClientTransport } from '@modelcontextprotocol/client';
import { StdioClientTransport } from '@modelcontextprotocol/client/stdio';

const [mode, command, ...args] = process.argv.slice(2);
const client = new Client({ name: 'test', version: '1' }, { capabilities: { elicitation: { form: {} } }, versionNegotiation: { mode } });
client.setRequestHandler('elicitation/create', ({ params: { message } }) => {
  console.log('asked', JSON.stringify(message));
  if (message === 'Who?') return { action: 'accept', content: { name: 'the-name' } };
  return message.includes('unwanted') ? { action: 'decline' } : { action: 'accept', content: {} };
});
await client.connect(command.startsWith('http://')
  ? new StreamableHTTPClientTransport(new URL(command))
  : new StdioClientTransport({ command, args, env: process.env }));
console.log('revision', client.getNegotiatedProtocolVersion());

await client.listTools();
for (const [name, given] of [['echo', { message: 'wanted' }], ['echo', { message: 'unwanted' }], ['ask', {}]]) {
  console.log(await client.callTool({ name, arguments: given }).then((result) => result.content[0].text, (error) => `refused: ${error.message}`));
}
await client.close();
