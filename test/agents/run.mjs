// Runs a real agent client against a mock model, in the current folder: node run.mjs gemini|codex|opencode
//
// The model calls the tool "search" of the server "notes", and then ends the turn. This script prints every request
// that the model gets. The clients contact their makers by default, so it refuses to run with any network but loopback.
import {spawn} from 'node:child_process'
import {mkdirSync, readFileSync, writeFileSync} from 'node:fs'
import {createServer} from 'node:http'
import {dirname, join} from 'node:path'

const interfaces = readFileSync('/proc/self/net/dev', 'utf8').match(/^ *[^ :]+(?=:)/gm).map(name => name.trim())
if (interfaces.join() !== 'lo') throw new Error(`want only loopback, and there are ${interfaces}`)

const modules = join(import.meta.dirname, 'node_modules')
const prompt = 'Look in the notes.'
const isSearch = name => /notes.*search$/.test(name ?? '')

function writeSettings(path, text) {
  path = join(process.env.HOME, path)
  mkdirSync(dirname(path), {recursive: true})
  writeFileSync(path, text)
}

// Each client has answer, which returns the events of the model's reply, and start, which returns how to run it.
const clients = {
  gemini: {
    answer(request) {
      const tool = request.tools?.flatMap(t => t.functionDeclarations ?? []).find(t => isSearch(t.name))
      const called = request.contents?.some(c => c.parts.some(p => p.functionResponse))
      const part = tool && !called ? {functionCall: {name: tool.name, args: {}}} : {text: 'Done.'}
      return [{candidates: [{content: {role: 'model', parts: [part]}, finishReason: 'STOP'}], totalTokens: 1}]
    },
    start(url) {
      writeSettings('.gemini/settings.json', JSON.stringify({
        security: {auth: {selectedType: 'gemini-api-key'}, folderTrust: {enabled: false}},
        privacy: {usageStatisticsEnabled: false},
        general: {enableAutoUpdate: false},
      }))
      return {
        argv: [join(modules, '.bin/gemini'), '-m', 'gemini-2.5-flash', '--yolo', '-p', prompt],
        env: {
          GEMINI_API_KEY: 'dummy', GOOGLE_GEMINI_BASE_URL: url,
          GEMINI_CLI_TRUST_WORKSPACE: 'true', GEMINI_CLI_NO_RELAUNCH: 'true',
        },
      }
    },
  },
  codex: {
    answer(request) {
      const tools = request.tools.flatMap(t => t.tools?.map(inner => ({namespace: t.name, name: inner.name})) ?? t)
      const tool = tools.find(t => isSearch((t.namespace ?? '') + t.name))
      const called = request.input.some(item => item.type === 'function_call_output')
      const item = tool && !called
        ? {type: 'function_call', call_id: 'c', namespace: tool.namespace, name: tool.name, arguments: '{}'}
        : {type: 'message', role: 'assistant', id: 'm', content: [{type: 'output_text', text: 'Done.'}]}
      return [{type: 'response.output_item.done', item}, {type: 'response.completed', response: {id: 'r'}}]
    },
    start(url) {
      writeSettings('.codex/config.toml', `
model = "mock"
model_provider = "mock"
model_providers.mock = {name = "mock", base_url = "${url}", env_key = "MOCK_KEY", wire_api = "responses"}
projects.${JSON.stringify(process.cwd())}.trust_level = "trusted"
`)
      return {argv: [join(modules, '.bin/codex'), 'exec', '--skip-git-repo-check', prompt], env: {MOCK_KEY: 'dummy'}}
    },
  },
  opencode: {
    answer(request) {
      const tool = request.tools?.find(t => isSearch(t.function.name))
      const calls = tool && !request.messages.some(m => m.role === 'tool')
      const delta = calls
        ? {tool_calls: [{index: 0, id: 'c', type: 'function', function: {name: tool.function.name, arguments: '{}'}}]}
        : {content: 'Done.'}
      return [{choices: [{index: 0, delta, finish_reason: calls ? 'tool_calls' : 'stop'}]}]
    },
    start(url) {
      writeSettings('.config/opencode/opencode.json', JSON.stringify({
        model: 'mock/mock',
        provider: {mock: {npm: '@ai-sdk/openai-compatible', options: {baseURL: url, apiKey: 'dummy'}, models: {mock: {}}}},
      }))
      return {
        argv: [join(modules, `opencode-linux-${process.arch}/bin/opencode`), 'run'],
        input: prompt,
        env: {
          OPENCODE_DISABLE_MODELS_FETCH: '1', OPENCODE_DISABLE_AUTOUPDATE: '1', OPENCODE_DISABLE_DEFAULT_PLUGINS: '1',
          npm_config_offline: 'true',
        },
      }
    },
  },
}

const client = clients[process.argv[2]]
const model = createServer(async (request, response) => {
  const body = Buffer.concat(await Array.fromAsync(request)).toString()
  if (request.method !== 'POST') return response.writeHead(404).end()
  console.log(body)
  const events = client.answer(JSON.parse(body)).map(event => JSON.stringify(event))
  if (/:(countTokens|generateContent)/.test(request.url)) {
    return response.writeHead(200, {'Content-Type': 'application/json'}).end(events[0])
  }
  response.writeHead(200, {'Content-Type': 'text/event-stream'}).end(events.map(event => `data: ${event}\n\n`).join(''))
})
model.listen(0, '127.0.0.1', () => {
  const {argv, env, input} = client.start(`http://127.0.0.1:${model.address().port}`)
  const child = spawn(argv[0], argv.slice(1), {env: {...process.env, ...env}, stdio: ['pipe', 2, 2], timeout: 240_000})
  child.stdin.end(input)
  child.on('exit', status => {
    process.exitCode = status ?? 1
    model.close().closeAllConnections()
  })
})
