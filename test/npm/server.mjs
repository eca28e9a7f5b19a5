// Usage: node server.mjs stdio | http | modern | everything
//
// The first two serve both eras with the official SDK, and the third only the stateless one. The last serves server-everything over HTTP,
// which by itself would listen on every interface. Over HTTP, the first line of stdout is the URL.
import { randomUUID } from 'node:crypto';
import { createServer } from 'node:http';
import { NodeStreamableHTTPServerTransport, toNodeHandler } from '@modelcontextprotocol/node';
import { McpServer, acceptedContent, createMcpHandler, fromJsonSchema, inputRequired } from '@modelcontextprotocol/server';
import { serveStdio } from '@modelcontextprotocol/server/stdio';

function notes() {
  const server = new McpServer({ name: 'notes', version: '1' }, { instructions: 'Be brief.' });
  const inputSchema = fromJsonSchema({ type: 'object', properties: { message: { type: 'string', 'x-mcp-header': 'Message' } } });
  server.registerTool('echo', { inputSchema }, ({ message }) => ({ content: [{ type: 'text', text: `Echo: ${message}` }] }));
  server.registerTool('ask', {}, (ctx) => {
    const answer = acceptedContent(ctx.mcpReq.inputResponses, 'who');
    if (answer) return { content: [{ type: 'text', text: `Hello, ${answer.name}` }] };
    const requestedSchema = { type: 'object', properties: { name: { type: 'string' } } };
    return inputRequired({ inputRequests: { who: inputRequired.elicit({ message: 'Who?', requestedSchema }) } });
  });
  return server;
}

async function everything() {
  const { createServer: create } = await import('@modelcontextprotocol/server-everything/dist/server/index.js');
  const sessions = new Map();
  return async (req, res) => {
    let transport = sessions.get(req.headers['mcp-session-id']);
    if (!transport) {
      transport = new NodeStreamableHTTPServerTransport({ sessionIdGenerator: randomUUID, onsessioninitialized: (id) => sessions.set(id, transport) });
      await create().server.connect(transport);
    }
    await transport.handleRequest(req, res);
  };
}

const mode = process.argv[2];
if (mode === 'stdio') {
  serveStdio(notes);
} else {
  const http = createServer(mode === 'everything' ? await everything() : toNodeHandler(createMcpHandler(notes, mode === 'modern' ? { legacy: 'reject' } : {})));
  http.listen(0, '127.0.0.1', () => console.log(`http://127.0.0.1:${http.address().port}/mcp`));
}
