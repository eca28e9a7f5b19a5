openapi: 3.0.3
info:
  title: Assay registry
  version: "1"
  description: |
    Each operation's x-access says who may call it: anyone; open (anyone, but a reader's token on a
    private registry); or a token with at least the role reader, reviewer or admin.
    Answers may gain members. A request with an unknown member is refused.
    Signed documents travel in base64, so that their bytes stay exact.
    A successful GET has an ETag, answers a matching If-None-Match with 304, and takes Accept-Encoding: gzip.
paths:
  /healthz:
    get:
      operationId: health
      summary: Say that the process is up
      x-access: anyone
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: '#/components/schemas/Health'}}}}
        default: {$ref: '#/components/responses/Error'}
  /readyz:
    get:
      operationId: ready
      summary: Say that the database answers, holds the ledger that this replica knows, and has room
      x-access: anyone
      parameters:
        - {name: exclude, in: query, description: Pass although the disk is full, schema: {type: string, enum: [disk]}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: '#/components/schemas/Health'}}}}
        default: {$ref: '#/components/responses/Error'}
  /api/v1/openapi.yaml:
    get:
      operationId: openAPI
      summary: Return this document
      x-access: anyone
      responses:
        "200": {description: Done, content: {application/yaml: {}}}
        default: {$ref: '#/components/responses/Error'}
  /api/v1/trust:
    get:
      operationId: trust
      summary: Return trust.json, to be held against a fingerprint from elsewhere
      x-access: anyone
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: '#/components/schemas/Trust'}}}}
        default: {$ref: '#/components/responses/Error'}
  /api/v1/evidence:
    get:
      operationId: evidence
      summary: Return the signed files of a release that was approved; without a version, of the newest
      x-access: open
      security: [{}, {token: []}]
      parameters:
        - {$ref: '#/components/parameters/name'}
        - {$ref: '#/components/parameters/version'}
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: '#/components/schemas/Evidence'}}}}
        default: {$ref: '#/components/responses/Error'}
  /api/v1/versions:
    get:
      operationId: versions
      summary: List a name's newest 16 approved and 4 withdrawn releases, newest first. Nothing signs the list
      x-access: open
      security: [{}, {token: []}]
      parameters:
        - {$ref: '#/components/parameters/name'}
      responses:
        "200":
          description: Done
          content:
            application/json:
              schema:
                type: object
                required: [items]
                properties:
                  items:
                    type: array
                    items:
                      type: object
                      required: [name, version, digest, entry]
                      properties: {name: {type: string}, version: {type: string}, digest: {type: string}, entry: {type: integer}}
        default: {$ref: '#/components/responses/Error'}
  /api/v1/search:
    get:
      operationId: search
      summary: Find up to 200 servers, in the order of their names
      x-access: open
      security: [{}, {token: []}]
      parameters:
        - {name: q, in: query, description: "Words, quoted phrases, or NAME@VERSION", schema: {type: string}}
        - {name: publisher, in: query, description: Only this publisher's servers, schema: {type: string}}
        - {name: withdrawn, in: query, description: Only servers with no approved release left, schema: {type: boolean}}
        - {name: skip, in: query, description: How many servers to leave out, schema: {type: integer}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: '#/components/schemas/SearchResult'}}}}
        default: {$ref: '#/components/responses/Error'}
  /api/v1/ledger/status:
    get:
      operationId: status
      summary: Return a fresh status, and what a client needs to move on to it
      x-access: open
      security: [{}, {token: []}]
      parameters:
        - {$ref: '#/components/parameters/held'}
        - {name: enforces, in: query, description: A client that enforces the policy sends "policy", schema: {type: string}}
        - {$ref: '#/components/parameters/withdrawn'}
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: '#/components/schemas/Update'}}}}
        default: {$ref: '#/components/responses/Error'}
  /api/v1/ledger/proof:
    get:
      operationId: proof
      summary: Return an entry and its inclusion proof
      x-access: open
      security: [{}, {token: []}]
      parameters:
        - {$ref: '#/components/parameters/entry'}
        - {$ref: '#/components/parameters/size'}
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: '#/components/schemas/Proof'}}}}
        default: {$ref: '#/components/responses/Error'}
  /api/v1/ledger/entries:
    get:
      operationId: entries
      summary: Return up to 1,000 entries
      x-access: open
      security: [{}, {token: []}]
      parameters:
        - {$ref: '#/components/parameters/start'}
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: '#/components/schemas/Entries'}}}}
        default: {$ref: '#/components/responses/Error'}
  /api/v1/releases:
    get:
      operationId: listReleases
      summary: List releases, oldest first
      x-access: reader
      security: [{token: []}]
      parameters:
        - {$ref: '#/components/parameters/anyName'}
        - {$ref: '#/components/parameters/state'}
        - {$ref: '#/components/parameters/queued'}
        - {$ref: '#/components/parameters/after'}
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: '#/components/schemas/Releases'}}}}
        default: {$ref: '#/components/responses/Error'}
    post:
      operationId: publish
      summary: Push a signed manifest
      x-access: open
      security: [{}, {token: []}]
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: '#/components/schemas/Push'}}
          multipart/form-data:
            schema:
              type: object
              description: The parts come in this order
              required: [push, archive]
              properties:
                push: {type: string, description: A Push as JSON}
                archive: {type: string, format: binary, description: "The archive of the server's own package"}
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: '#/components/schemas/Receipt'}}}}
        default: {$ref: '#/components/responses/Error'}
  /api/v1/releases/state:
    get:
      operationId: state
      summary: Return where one release stands
      x-access: open
      security: [{}, {token: []}]
      parameters:
        - {$ref: '#/components/parameters/name'}
        - {$ref: '#/components/parameters/exactVersion'}
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: '#/components/schemas/Release'}}}}
        default: {$ref: '#/components/responses/Error'}
  /api/v1/releases/review:
    get:
      operationId: review
      summary: Return a release's findings, and its changes from the newest approved one
      x-access: reader
      security: [{token: []}]
      parameters:
        - {$ref: '#/components/parameters/name'}
        - {$ref: '#/components/parameters/exactVersion'}
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: '#/components/schemas/Review'}}}}
        default: {$ref: '#/components/responses/Error'}
  /api/v1/releases/archive:
    get:
      operationId: archive
      summary: Return the archive of a release's own package, as it came with the submission
      x-access: reader
      security: [{token: []}]
      parameters:
        - {$ref: '#/components/parameters/name'}
        - {$ref: '#/components/parameters/exactVersion'}
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: '#/components/schemas/Archive'}}}}
        default: {$ref: '#/components/responses/Error'}
  /api/v1/uses:
    get:
      operationId: uses
      summary: List the releases whose code lock has a package; without a token, only those that were ever approved
      x-access: open
      security: [{}, {token: []}]
      parameters:
        - {name: package, in: query, required: true, description: "ECOSYSTEM:NAME[@VERSION]", schema: {type: string}}
        - {$ref: '#/components/parameters/after'}
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: '#/components/schemas/Uses'}}}}
        default: {$ref: '#/components/responses/Error'}
  /api/v1/releases/approve:
    post:
      operationId: approve
      summary: Approve a release, which is countersigned once enough people have
      x-access: reviewer
      security: [{token: []}]
      requestBody: {required: true, content: {application/json: {schema: {$ref: '#/components/schemas/Verdict'}}}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: '#/components/schemas/Tally'}}}}
        default: {$ref: '#/components/responses/Error'}
  /api/v1/releases/reject:
    post:
      operationId: reject
      summary: Reject one pending release
      x-access: reviewer
      security: [{token: []}]
      requestBody: {required: true, content: {application/json: {schema: {$ref: '#/components/schemas/Ruling'}}}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: '#/components/schemas/RulingResult'}}}}
        default: {$ref: '#/components/responses/Error'}
  /api/v1/releases/quarantine:
    post:
      operationId: quarantine
      summary: Withdraw a release, or all of a name, until reinstated
      description: The other releases of the name that run the same package version are quarantined with it.
      x-access: reviewer
      security: [{token: []}]
      requestBody: {required: true, content: {application/json: {schema: {$ref: '#/components/schemas/Ruling'}}}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: '#/components/schemas/RulingResult'}}}}
        default: {$ref: '#/components/responses/Error'}
  /api/v1/releases/reinstate:
    post:
      operationId: reinstate
      summary: End the quarantine of a release, or of all of a name
      x-access: reviewer
      security: [{token: []}]
      requestBody: {required: true, content: {application/json: {schema: {$ref: '#/components/schemas/Ruling'}}}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: '#/components/schemas/RulingResult'}}}}
        default: {$ref: '#/components/responses/Error'}
  /api/v1/releases/revoke:
    post:
      operationId: revoke
      summary: Withdraw a release, or all releases of a name, permanently
      description: The other releases of the name that run the same package version are quarantined with it.
      x-access: reviewer
      security: [{token: []}]
      requestBody: {required: true, content: {application/json: {schema: {$ref: '#/components/schemas/Ruling'}}}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: '#/components/schemas/RulingResult'}}}}
        default: {$ref: '#/components/responses/Error'}
  /api/v1/org/policy:
    get:
      operationId: orgPolicy
      summary: Return the organisation's policy
      x-access: open
      security: [{}, {token: []}]
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: '#/components/schemas/OrgPolicy'}}}}
        default: {$ref: '#/components/responses/Error'}
    post:
      operationId: applyOrgPolicy
      summary: Replace the organisation's policy
      x-access: admin
      security: [{token: []}]
      requestBody: {required: true, content: {application/json: {schema: {$ref: '#/components/schemas/PolicyRequest'}}}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: '#/components/schemas/PolicyChange'}}}}
        default: {$ref: '#/components/responses/Error'}
  /api/v1/signin:
    get:
      operationId: signInSettings
      summary: Say how a person gets a token from the OIDC issuer
      x-access: anyone
      security: []
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: '#/components/schemas/SignInSettings'}}}}
        default: {$ref: '#/components/responses/Error'}
    post:
      operationId: signIn
      summary: Return a signed statement of who holds an ID token
      x-access: anyone
      security: []
      requestBody: {required: true, content: {application/json: {schema: {$ref: '#/components/schemas/SignInRequest'}}}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: '#/components/schemas/SignInAnswer'}}}}
        default: {$ref: '#/components/responses/Error'}
  /api/v1/rescan:
    post:
      operationId: rescan
      summary: Scan a page of the approved releases again, and queue those that are flagged
      x-access: reviewer
      security: [{token: []}]
      requestBody: {required: true, content: {application/json: {schema: {$ref: '#/components/schemas/Page'}}}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: '#/components/schemas/Rescan'}}}}
        default: {$ref: '#/components/responses/Error'}
  /api/v1/audit:
    get:
      operationId: audit
      summary: Replay the ledger against the index, the withdrawn list and the blobs
      x-access: reviewer
      security: [{token: []}]
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: '#/components/schemas/Audit'}}}}
        default: {$ref: '#/components/responses/Error'}
  /api/v1/publishers:
    get:
      operationId: listPublishers
      summary: List the allowlist
      x-access: reader
      security: [{token: []}]
      parameters:
        - {$ref: '#/components/parameters/after'}
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: '#/components/schemas/Publishers'}}}}
        default: {$ref: '#/components/responses/Error'}
    post:
      operationId: addPublisher
      summary: Approve a new publisher, or add a key or namespaces to one
      x-access: admin
      security: [{token: []}]
      requestBody: {required: true, content: {application/json: {schema: {$ref: '#/components/schemas/Grant'}}}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: '#/components/schemas/Amendment'}}}}
        default: {$ref: '#/components/responses/Error'}
  /api/v1/publishers/request:
    post:
      operationId: requestPublisher
      summary: Ask to be put on the allowlist
      x-access: open
      security: [{}, {token: []}]
      requestBody: {required: true, content: {application/json: {schema: {$ref: '#/components/schemas/Enrolment'}}}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: '#/components/schemas/Enrolled'}}}}
        default: {$ref: '#/components/responses/Error'}
  /api/v1/publishers/approve:
    post:
      operationId: approvePublisher
      summary: Approve a request, or lift a block
      x-access: admin
      security: [{token: []}]
      requestBody: {required: true, content: {application/json: {schema: {$ref: '#/components/schemas/PublisherRuling'}}}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: '#/components/schemas/Amendment'}}}}
        default: {$ref: '#/components/responses/Error'}
  /api/v1/publishers/refuse:
    post:
      operationId: refusePublisher
      summary: Remove a request, for a reason
      x-access: admin
      security: [{token: []}]
      requestBody: {required: true, content: {application/json: {schema: {$ref: '#/components/schemas/PublisherRuling'}}}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: '#/components/schemas/Amendment'}}}}
        default: {$ref: '#/components/responses/Error'}
  /api/v1/publishers/block:
    post:
      operationId: blockPublisher
      summary: Block a publisher and quarantine its releases; needs a reason
      x-access: admin
      security: [{token: []}]
      requestBody: {required: true, content: {application/json: {schema: {$ref: '#/components/schemas/Block'}}}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: '#/components/schemas/Amendment'}}}}
        default: {$ref: '#/components/responses/Error'}
  /api/v1/publishers/retire:
    post:
      operationId: retireKey
      summary: Retire a key, or mark it as leaked and quarantine what it signed
      x-access: admin
      security: [{token: []}]
      requestBody: {required: true, content: {application/json: {schema: {$ref: '#/components/schemas/Retirement'}}}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: '#/components/schemas/Amendment'}}}}
        default: {$ref: '#/components/responses/Error'}
  /api/v1/publishers/set:
    post:
      operationId: setPublisher
      summary: Replace the given parts of a publisher's record
      x-access: admin
      security: [{token: []}]
      requestBody: {required: true, content: {application/json: {schema: {$ref: '#/components/schemas/Settings'}}}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: '#/components/schemas/Amendment'}}}}
        default: {$ref: '#/components/responses/Error'}
  /api/v1/rules:
    get:
      operationId: listRules
      summary: List the allow, deny and protect entries
      x-access: reader
      security: [{token: []}]
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: '#/components/schemas/Rules'}}}}
        default: {$ref: '#/components/responses/Error'}
    post:
      operationId: addRule
      summary: Add an entry; a deny entry quarantines what it covers
      x-access: admin
      security: [{token: []}]
      requestBody: {required: true, content: {application/json: {schema: {$ref: '#/components/schemas/Rule'}}}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: '#/components/schemas/Outcome'}}}}
        default: {$ref: '#/components/responses/Error'}
  /api/v1/rules/remove:
    post:
      operationId: removeRule
      summary: Remove an entry
      x-access: admin
      security: [{token: []}]
      requestBody: {required: true, content: {application/json: {schema: {$ref: '#/components/schemas/RuleID'}}}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: '#/components/schemas/Outcome'}}}}
        default: {$ref: '#/components/responses/Error'}
  /api/v1/allowlist:
    post:
      operationId: applyAllowlist
      summary: Declare the whole allowlist, in one transaction
      x-access: admin
      security: [{token: []}]
      requestBody: {required: true, content: {application/json: {schema: {$ref: '#/components/schemas/Allowlist'}}}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: '#/components/schemas/Outcome'}}}}
        default: {$ref: '#/components/responses/Error'}
  /api/v1/names/check:
    post:
      operationId: checkNames
      summary: Say what up to 200 names resemble, and whether a key may use them
      x-access: open
      security: [{}, {token: []}]
      requestBody: {required: true, content: {application/json: {schema: {$ref: '#/components/schemas/NameQuery'}}}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: '#/components/schemas/NameAnswers'}}}}
        default: {$ref: '#/components/responses/Error'}
  /api/v1/tokens:
    get:
      operationId: listTokens
      summary: List tokens, without their secrets
      x-access: admin
      security: [{token: []}]
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: '#/components/schemas/Tokens'}}}}
        default: {$ref: '#/components/responses/Error'}
    post:
      operationId: createToken
      summary: Make a token
      x-access: admin
      security: [{token: []}]
      requestBody: {required: true, content: {application/json: {schema: {$ref: '#/components/schemas/NewToken'}}}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: '#/components/schemas/Token'}}}}
        default: {$ref: '#/components/responses/Error'}
  /api/v1/check-ins:
    post:
      operationId: checkIn
      summary: Store a machine's report. A sign-in token gives it a verified name
      x-access: open
      security: [{}, {token: []}]
      requestBody: {required: true, content: {application/json: {schema: {$ref: '#/components/schemas/CheckIn'}}}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: '#/components/schemas/Health'}}}}
        default: {$ref: '#/components/responses/Error'}
  /api/v1/fleet/devices:
    get:
      operationId: devices
      summary: List the machines that have checked in
      x-access: reader
      security: [{token: []}]
      parameters:
        - {$ref: '#/components/parameters/anyName'}
        - {$ref: '#/components/parameters/version'}
        - {name: ever, in: query, description: Also past releases and absent machines, schema: {type: boolean}}
        - {name: outdated, in: query, description: Only machines with another policy, schema: {type: boolean}}
        - {$ref: '#/components/parameters/after'}
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: '#/components/schemas/Devices'}}}}
        default: {$ref: '#/components/responses/Error'}
  /api/v1/fleet/policies:
    get:
      operationId: fleetPolicies
      summary: Count the machines by their version of the policy
      x-access: reader
      security: [{token: []}]
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: '#/components/schemas/PolicyCounts'}}}}
        default: {$ref: '#/components/responses/Error'}
  /api/v1/fleet/changes:
    get:
      operationId: seenChanges
      summary: List the changes that guards have seen in approved releases
      x-access: reader
      security: [{token: []}]
      parameters:
        - {$ref: '#/components/parameters/anyName'}
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: '#/components/schemas/SeenChanges'}}}}
        default: {$ref: '#/components/responses/Error'}
  /api/v1/fleet/old-clients:
    get:
      operationId: oldClients
      summary: List the addresses of clients that ignore the policy
      x-access: reader
      security: [{token: []}]
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: '#/components/schemas/OldClients'}}}}
        default: {$ref: '#/components/responses/Error'}
  /api/v1/requests:
    post:
      operationId: addRequest
      summary: Ask the curators for a server
      x-access: open
      security: [{}, {token: []}]
      requestBody: {required: true, content: {application/json: {schema: {$ref: '#/components/schemas/NewRequest'}}}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: '#/components/schemas/Request'}}}}
        default: {$ref: '#/components/responses/Error'}
    get:
      operationId: requests
      summary: List the open requests and the last 200 answered ones
      x-access: reader
      security: [{token: []}]
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: '#/components/schemas/Requests'}}}}
        default: {$ref: '#/components/responses/Error'}
  /api/v1/requests/state:
    get:
      operationId: request
      summary: Return one request with its answer
      x-access: open
      security: [{}, {token: []}]
      parameters:
        - {name: id, in: query, required: true, description: The request, schema: {type: string}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: '#/components/schemas/Request'}}}}
        default: {$ref: '#/components/responses/Error'}
  /api/v1/requests/answer:
    post:
      operationId: answerRequest
      summary: Accept or decline a request
      x-access: reviewer
      security: [{token: []}]
      requestBody: {required: true, content: {application/json: {schema: {$ref: '#/components/schemas/RequestAnswer'}}}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: '#/components/schemas/Request'}}}}
        default: {$ref: '#/components/responses/Error'}
  /api/v1/tokens/revoke:
    post:
      operationId: revokeToken
      summary: End a token
      x-access: admin
      security: [{token: []}]
      requestBody: {required: true, content: {application/json: {schema: {$ref: '#/components/schemas/TokenID'}}}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: '#/components/schemas/Token'}}}}
        default: {$ref: '#/components/responses/Error'}
components:
  securitySchemes:
    token: {type: http, scheme: bearer}
  responses:
    Error: {description: Refused or failed, content: {application/json: {schema: {$ref: '#/components/schemas/Error'}}}}
  parameters:
    name: {name: name, in: query, required: true, description: The server, schema: {$ref: '#/components/schemas/Name'}}
    anyName: {name: name, in: query, description: Only this server, schema: {$ref: '#/components/schemas/Name'}}
    version: {name: version, in: query, description: One release, schema: {type: string}}
    exactVersion: {name: version, in: query, required: true, description: The release, schema: {type: string}}
    state: {name: state, in: query, description: Only this state, schema: {$ref: '#/components/schemas/State'}}
    queued: {name: queued, in: query, description: Only what waits for a reviewer, schema: {type: boolean}}
    after: {name: after, in: query, description: The value of next in the page before, schema: {type: string}}
    held: {name: size, in: query, description: The size of the log that the client holds, schema: {type: integer, format: int64}}
    withdrawn: {name: withdrawn, in: query, description: The digest of the list that the client holds, schema: {$ref: '#/components/schemas/Digest'}}
    entry: {name: entry, in: query, required: true, description: The index of the entry, schema: {type: integer, format: int64}}
    size: {name: size, in: query, required: true, description: The size of the log to prove it in, schema: {type: integer, format: int64}}
    start: {name: start, in: query, description: The index of the first entry, schema: {type: integer, format: int64}}
  schemas:
    Digest: {type: string, pattern: "^sha256:[0-9a-f]{64}$"}
    Name: {type: string, maxLength: 200, pattern: "^[a-zA-Z0-9.-]+/[a-zA-Z0-9._-]+$"}
    State: {type: string, enum: [pending, approved, rejected, quarantined, revoked]}
    Role: {type: string, enum: [reader, reviewer, admin]}
    Kind: {type: string, enum: [tool, prompt, resource, resourceTemplate, instructions, code, server]}
    Op: {type: string, enum: [added, removed, changed]}
    Error:
      type: object
      required: [error, code]
      properties:
        error: {type: string, description: "For a person to read"}
        code: {type: string, enum: [invalid, unauthenticated, forbidden, bad-signature, bad-manifest, unknown-publisher, unreviewed-publisher, blocked-publisher, wrong-namespace, retired-key, denied-name, self-approval, queue-full, rate-limited, not-found, conflict, needs-waiver, too-large, corrupt, disk-full, unavailable]}
    Health:
      type: object
      required: [ok]
      properties:
        ok: {type: boolean}
    Identity:
      type: object
      description: A key, or an issuer with a subject, or an issuer with a repository and a workflow
      properties:
        publicKey: {type: string, format: byte, description: "A P-256 key in PKIX DER form"}
        issuer: {type: string, description: "The URL of the OIDC issuer"}
        subject: {type: string, description: "The certificate's subject, exactly"}
        repository: {type: string, description: "The URL of the repository whose CI signs"}
        workflow: {type: string, description: "The workflow that signs, on any tag"}
    Trust:
      type: object
      required: [mediaType, origin, epoch, keys]
      properties:
        mediaType: {type: string}
        origin: {type: string}
        epoch: {type: integer, format: int64}
        keys: {type: array, items: {$ref: '#/components/schemas/TrustedKey'}}
    TrustedKey:
      type: object
      required: [publicKey, first]
      properties:
        publicKey: {type: string, format: byte}
        first: {type: integer, format: int64}
        last: {type: integer, format: int64}
    Push:
      type: object
      required: [manifest, bundle]
      properties:
        manifest: {type: string, format: byte}
        bundle: {type: string, format: byte, description: "The publisher's Sigstore bundle"}
        provenance: {type: string, format: byte, description: "A Sigstore bundle that attests the server's own package"}
        dryRun: {type: boolean}
    Evidence:
      type: object
      required: [manifest, bundle, approval]
      properties:
        manifest: {type: string, format: byte}
        bundle: {type: string, format: byte}
        approval: {type: string, format: byte, description: "The registry's Sigstore bundle"}
    Update:
      type: object
      required: [status, consistency]
      properties:
        status: {type: object, description: "A DSSE envelope"}
        consistency: {type: array, items: {$ref: '#/components/schemas/Digest'}}
        withdrawn: {type: string, format: byte}
    CheckIn:
      type: object
      required: [key, envelope]
      properties:
        key: {$ref: '#/components/schemas/Identity'}
        envelope: {type: string, format: byte, description: "A DSSE envelope; see docs/fleet.md"}
    Device:
      type: object
      required: [id, user, host, client, verified, lastSeen, servers, unguarded]
      properties:
        id: {type: string}
        user: {type: string}
        verified: {type: boolean}
        signedInAs: {type: string}
        host: {type: string}
        workload: {type: string}
        client: {type: string}
        policy: {$ref: '#/components/schemas/Digest'}
        lastSeen: {type: string, format: date-time}
        present: {type: boolean}
        truncated: {type: boolean}
        servers: {type: array, items: {$ref: '#/components/schemas/DeviceServer'}}
        unguarded: {type: array, items: {type: object, properties: {editor: {type: string}, key: {type: string}}}}
    CodeLabels:
      description: What the first 200 releases of an answer run, by their digests
      type: object
      additionalProperties: {$ref: '#/components/schemas/CodeLabel'}
    DeviceServer:
      allOf: [{$ref: '#/components/schemas/ReleaseID'}]
      type: object
      required: [state, present, calls, credentials, callers, changes]
      properties:
        state: {type: string}
        present: {type: boolean}
        calls: {type: integer}
        firstUsed: {type: string, format: date-time}
        lastUsed: {type: string, format: date-time}
        credentials: {type: array, items: {type: string}}
        callers: {type: array, items: {type: string}}
        code: {$ref: '#/components/schemas/CodeLabel'}
        withdrawal: {type: string, enum: [revoked, quarantined], description: The release's state in the registry}
        changes: {type: array, items: {$ref: '#/components/schemas/ChangedDefinition'}}
    Devices:
      type: object
      required: [items]
      properties:
        items: {type: array, items: {$ref: '#/components/schemas/Device'}}
        next: {type: string}
    ChangedDefinition:
      type: object
      required: [kind, name, definition]
      properties:
        kind: {type: string}
        name: {type: string}
        definition: {$ref: '#/components/schemas/Digest'}
    SeenChange:
      allOf: [{$ref: '#/components/schemas/ChangedDefinition'}]
      type: object
      required: [release, machines]
      properties:
        release: {$ref: '#/components/schemas/ReleaseID'}
        code: {$ref: '#/components/schemas/CodeLabel'}
        machines: {type: integer}
    SeenChanges:
      type: object
      required: [items]
      properties:
        items: {type: array, items: {$ref: '#/components/schemas/SeenChange'}}
    PolicyCount:
      type: object
      required: [policy, machines]
      properties:
        policy: {$ref: '#/components/schemas/Digest'}
        machines: {type: integer}
    PolicyCounts:
      type: object
      required: [items]
      properties:
        items: {type: array, items: {$ref: '#/components/schemas/PolicyCount'}}
    OldClient:
      type: object
      required: [address, lastSeen]
      properties:
        address: {type: string}
        actor: {type: string}
        lastSeen: {type: string, format: date-time}
    OldClients:
      type: object
      required: [items]
      properties:
        items: {type: array, items: {$ref: '#/components/schemas/OldClient'}}
    NewRequest:
      type: object
      required: [name, reason]
      properties:
        name: {type: string}
        reason: {type: string}
        user: {type: string}
    Request:
      allOf: [{$ref: '#/components/schemas/NewRequest'}]
      type: object
      required: [id, verified, createdAt, state]
      properties:
        id: {type: string}
        verified: {type: boolean}
        createdAt: {type: string, format: date-time}
        state: {type: string, enum: [open, accepted, declined]}
        answer: {type: string}
        answeredBy: {type: string}
        answeredAt: {type: string, format: date-time}
    Requests:
      type: object
      required: [items]
      properties:
        items: {type: array, items: {$ref: '#/components/schemas/Request'}}
    RequestAnswer:
      type: object
      required: [id, state, reason]
      properties:
        id: {type: string}
        state: {type: string, enum: [accepted, declined]}
        reason: {type: string}
    Proof:
      type: object
      required: [entry, hashes]
      properties:
        entry: {type: string, format: byte}
        hashes: {type: array, items: {$ref: '#/components/schemas/Digest'}}
    Entries:
      type: object
      required: [entries]
      properties:
        entries: {type: array, items: {type: string, format: byte}}
    ReleaseID:
      type: object
      required: [name, version, digest]
      properties:
        name: {$ref: '#/components/schemas/Name'}
        version: {type: string}
        digest: {$ref: '#/components/schemas/Digest'}
    Release:
      allOf: [{$ref: '#/components/schemas/ReleaseID'}]
      type: object
      required: [publisher, curated, state, submittedAt, updatedAt, entry]
      properties:
        publisher: {type: string}
        curated: {type: boolean}
        state: {$ref: '#/components/schemas/State'}
        flagged: {type: boolean}
        reason: {type: string}
        submittedAt: {type: string, format: date-time}
        updatedAt: {type: string, format: date-time}
        entry: {type: integer, format: int64}
    Releases:
      type: object
      required: [items]
      properties:
        items:
          type: array
          items:
            allOf: [{$ref: '#/components/schemas/Release'}]
            type: object
            description: A release that waits for a reviewer has its present reason, its approvers and its votes
            properties:
              code: {$ref: '#/components/schemas/CodeLabel'}
              approvers: {type: array, items: {type: string}}
              required: {type: integer, format: int64}
              votes: {type: array, items: {$ref: '#/components/schemas/Attribution'}}
        next: {type: string}
    Attribution:
      type: object
      required: [actor, time, entry]
      properties:
        actor: {type: string}
        reason: {type: string}
        time: {type: string, format: date-time}
        entry: {type: integer, format: int64}
    Refusal:
      description: A rejected or withdrawn release with the same name, or with some of the same text
      allOf: [{$ref: '#/components/schemas/Attribution'}]
      type: object
      required: [name, version, state, sameText]
      properties:
        name: {$ref: '#/components/schemas/Name'}
        version: {type: string}
        state: {$ref: '#/components/schemas/State'}
        sameText: {type: array, items: {type: string}}
    ToolRisk:
      type: object
      required: [tool, risks, signs, rule]
      properties:
        tool: {type: string}
        risks: {type: array, items: {type: string, enum: [runs code, deletes, reaches outside]}}
        signs: {type: array, items: {type: string}}
        changed: {type: boolean}
        rule: {type: string, description: "A policy rule that denies the tool, as one line of YAML"}
    SearchResult:
      type: object
      required: [servers, total]
      properties:
        servers:
          type: array
          items:
            allOf: [{$ref: '#/components/schemas/Release'}]
            type: object
            required: [description, tools]
            properties:
              description: {type: string}
              tools: {type: integer}
              code: {$ref: '#/components/schemas/CodeLabel'}
        total: {type: integer, description: The number of servers on all pages}
        more: {type: boolean, description: The count was stopped at total}
    Receipt:
      allOf: [{$ref: '#/components/schemas/Release'}]
      type: object
      required: [findings, matches]
      properties:
        findings: {type: array, items: {$ref: '#/components/schemas/Finding'}}
        matches: {type: array, items: {$ref: '#/components/schemas/Match'}}
    Match:
      type: object
      required: [name, level, technique, distance, message]
      properties:
        name: {type: string}
        level: {type: string, enum: [lookalike, notice]}
        technique: {type: string}
        distance: {type: integer, format: int64}
        message: {type: string}
    ToolMatch:
      allOf: [{$ref: '#/components/schemas/Match'}]
      type: object
      required: [tool, servers]
      properties:
        tool: {type: string}
        servers: {type: array, items: {$ref: '#/components/schemas/Name'}}
    Tally:
      allOf: [{$ref: '#/components/schemas/Release'}]
      type: object
      required: [approvers, required]
      properties:
        approvers: {type: array, items: {type: string}}
        required: {type: integer, format: int64}
        votes: {type: array, items: {$ref: '#/components/schemas/Attribution'}}
        notes: {type: array, items: {type: string}, description: What an approval has not recorded}
    Page:
      type: object
      required: [after]
      properties:
        after: {type: integer, format: int64, description: "0, or the value of next in the answer before"}
    OrgPolicy:
      type: object
      required: [digest, policy]
      properties:
        digest: {type: string, description: "The SHA-256 of the text, or empty if there is no policy"}
        policy: {type: string, description: The text of the file}
        entry: {type: integer, format: int64}
        time: {type: string, format: date-time}
        actor: {type: string}
        reason: {type: string}
    PolicyRequest:
      type: object
      required: [policy]
      properties:
        policy: {type: string}
        reason: {type: string}
        dryRun: {type: boolean}
    PolicyChange:
      allOf:
        - {$ref: '#/components/schemas/OrgPolicy'}
        - type: object
          required: [changed, previous, warnings]
          properties:
            changed: {type: boolean}
            previous: {$ref: '#/components/schemas/OrgPolicy'}
            warnings: {type: array, items: {type: string}}
    SignInSettings:
      type: object
      required: [issuer, clientId, authorizationEndpoint, tokenEndpoint, scopes]
      properties:
        issuer: {type: string}
        clientId: {type: string}
        authorizationEndpoint: {type: string}
        tokenEndpoint: {type: string}
        scopes: {type: array, items: {type: string}}
    SignInRequest:
      type: object
      required: [token]
      properties:
        token: {type: string}
    SignInAnswer:
      type: object
      required: [person]
      properties:
        person: {type: string, format: byte, description: A DSSE envelope}
    Rescan:
      type: object
      required: [scanned, flagged, failed]
      properties:
        failed: {type: array, items: {type: string}}
        scanned: {type: integer, format: int64}
        flagged: {type: array, items: {$ref: '#/components/schemas/Release'}}
        code: {$ref: '#/components/schemas/CodeLabels'}
        next: {type: integer, format: int64}
    NameQuery:
      type: object
      required: [names]
      properties:
        names: {type: array, items: {type: string}}
        key: {$ref: '#/components/schemas/Digest'}
    NameAnswer:
      type: object
      required: [name, matches]
      properties:
        name: {type: string}
        matches: {type: array, items: {$ref: '#/components/schemas/Match'}}
        allowed: {type: boolean}
        answer: {type: string, description: "Yes, no or that a waiver is needed, in one sentence"}
        takenBy: {type: string, description: The publisher of the name's last release}
        reasons: {type: array, items: {type: string}}
    NameAnswers:
      type: object
      required: [items]
      properties:
        items: {type: array, items: {$ref: '#/components/schemas/NameAnswer'}}
    Finding:
      type: object
      required: [kind, name, definition, rule, severity, pointer, message]
      properties:
        kind: {$ref: '#/components/schemas/Kind'}
        name: {type: string}
        definition: {$ref: '#/components/schemas/Digest'}
        rule: {type: string}
        severity: {type: string, enum: [low, medium, high, critical]}
        pointer: {type: string}
        message: {type: string}
        excerpt: {type: string}
        advice: {type: string}
    Waiver:
      type: object
      required: [rule, definition]
      properties:
        rule: {type: string}
        definition: {$ref: '#/components/schemas/Digest'}
        kind: {$ref: '#/components/schemas/Kind'}
        name: {type: string}
        by: {$ref: '#/components/schemas/Attribution'}
    Review:
      allOf: [{$ref: '#/components/schemas/Tally'}]
      type: object
      required: [matches, tools, newFindings, identity, changes, findings, waived]
      properties:
        matches: {type: array, items: {$ref: '#/components/schemas/Match'}}
        tools: {type: array, items: {$ref: '#/components/schemas/ToolMatch'}}
        shown: {$ref: '#/components/schemas/Digest'}
        holds: {type: array, items: {type: string}}
        decision: {$ref: '#/components/schemas/Attribution'}
        refusals: {type: array, items: {$ref: '#/components/schemas/Refusal'}}
        risks: {type: array, items: {$ref: '#/components/schemas/ToolRisk'}}
        seen: {type: array, items: {$ref: '#/components/schemas/SeenChange'}}
        newFindings: {type: array, items: {$ref: '#/components/schemas/Finding'}}
        identity: {$ref: '#/components/schemas/Identity'}
        code: {$ref: '#/components/schemas/CodeReview'}
        previous: {$ref: '#/components/schemas/ReleaseID'}
        changes: {type: array, items: {$ref: '#/components/schemas/Change'}}
        findings: {type: array, items: {$ref: '#/components/schemas/Finding'}}
        waived: {type: array, items: {$ref: '#/components/schemas/Waiver'}}
    CodeLabel:
      type: object
      required: [locked]
      properties:
        locked: {type: boolean}
        package: {type: string, description: "The server's own package, with its own version"}
        unknown: {type: boolean, description: "The manifest could not be read, or is not in this registry"}
        permissions: {type: object, description: As in the manifest; absent if the release runs unconfined}
    CodeReview:
      allOf: [{$ref: '#/components/schemas/CodeLabel'}]
      type: object
      required: [summary, changes]
      properties:
        summary: {type: string}
        advisories: {type: string, description: What the packages were checked against}
        provenance:
          type: object
          required: [state]
          properties:
            state: {type: string, enum: [none, unchecked, invalid, verified]}
            build: {$ref: '#/components/schemas/Build'}
            claimed: {$ref: '#/components/schemas/Build'}
            problem: {type: string}
        changes:
          type: object
          required: [settings, packages, scripts, files, compared, notes]
          properties:
            settings: {type: array, items: {$ref: '#/components/schemas/CodeChange'}}
            packages: {type: array, items: {$ref: '#/components/schemas/CodeChange'}}
            scripts: {type: array, items: {type: object, properties: {package: {type: string}, runs: {type: boolean}}}}
            files: {type: array, items: {$ref: '#/components/schemas/FileChange'}}
            compared: {type: boolean, description: "If false, there is no older archive, and all files are listed"}
            notes: {type: array, items: {type: string}}
    Build:
      type: object
      required: [issuer, repository, workflow]
      properties: {issuer: {type: string}, repository: {type: string}, workflow: {type: string}, commit: {type: string}}
    CodeChange:
      type: object
      required: [op, name]
      properties: {op: {$ref: '#/components/schemas/Op'}, name: {type: string}, old: {type: string}, new: {type: string}, detail: {type: string}}
    FileChange:
      type: object
      required: [op, path, oldSize, newSize]
      properties:
        op: {$ref: '#/components/schemas/Op'}
        path: {type: string}
        oldSize: {type: integer, format: int64}
        newSize: {type: integer, format: int64}
        executable: {type: boolean, description: Present only if it has changed}
        omitted: {type: string, enum: [binary, minified, oversized, too many changes]}
        hunks:
          type: array
          items:
            type: object
            required: [oldStart, newStart, lines]
            properties:
              oldStart: {type: integer}
              newStart: {type: integer}
              lines: {type: array, items: {$ref: '#/components/schemas/Word'}}
    Archive:
      type: object
      required: [archive]
      properties:
        archive: {type: string, format: byte}
    Uses:
      type: object
      required: [items]
      properties:
        items:
          type: array
          items:
            allOf: [{$ref: '#/components/schemas/Release'}]
            type: object
            required: [code, uses]
            properties:
              code: {$ref: '#/components/schemas/CodeLabel'}
              uses: {type: array, items: {type: string}, description: The versions of the package in the lock}
        next: {type: string}
    Change:
      type: object
      required: [op, kind, name, fields]
      properties:
        op: {$ref: '#/components/schemas/Op'}
        kind: {$ref: '#/components/schemas/Kind'}
        name: {type: string}
        fields: {type: array, items: {$ref: '#/components/schemas/Field'}}
    Field:
      type: object
      required: [pointer]
      properties:
        pointer: {type: string}
        old: {nullable: true}
        new: {nullable: true}
        words: {type: array, items: {$ref: '#/components/schemas/Word'}}
    Word:
      type: object
      required: [text]
      properties:
        op: {$ref: '#/components/schemas/Op'}
        text: {type: string}
    Verdict:
      type: object
      required: [name, version]
      properties:
        name: {$ref: '#/components/schemas/Name'}
        version: {type: string}
        digest: {$ref: '#/components/schemas/Digest'}
        shown:
          description: >-
            The review's member of this name. The default is that of the last review which you were shown, preferably
            in a request with the same Assay-Machine header. The approval is refused if the review has changed since.
          allOf: [{$ref: '#/components/schemas/Digest'}]
        waive: {type: string, description: "The reason for accepting all flagged findings"}
        reason: {type: string, description: "Why the release is approved"}
    Ruling:
      type: object
      required: [name, reason]
      properties:
        name: {$ref: '#/components/schemas/Name'}
        version: {type: string}
        reason: {type: string}
        dryRun: {type: boolean, description: "Answer what would happen, and change nothing"}
        atMost: {type: integer, format: int64, description: Refuse if more of the named releases would change}
        quarantine: {type: integer, format: int64, description: Reinstate only if this entry's quarantine is in force}
    RulingResult:
      type: object
      required: [items, changed, followed, notes]
      properties:
        items:
          description: The releases that the ruling names, and then those that are quarantined with them
          type: array
          items: {$ref: '#/components/schemas/Release'}
        changed: {type: array, items: {type: string}, description: The versions whose state the ruling changes}
        machines: {type: integer, description: How many machines have one of the releases}
        code: {$ref: '#/components/schemas/CodeLabels'}
        followed:
          description: Each publisher's newest approved release of the name, which following pins use
          type: array
          items: {$ref: '#/components/schemas/Release'}
        notes: {type: array, items: {type: string}}
    Audit:
      type: object
      required: [ok, entries, publishers, releases, problems]
      properties:
        ok: {type: boolean}
        entries: {type: integer, format: int64}
        publishers: {type: integer, format: int64}
        releases: {type: integer, format: int64}
        problems: {type: array, items: {type: string}}
    Publisher:
      type: object
      required: [id, state, identities, namespaces]
      properties:
        id: {type: string}
        state: {type: string, enum: [unreviewed, approved, blocked, refused]}
        identities: {type: array, items: {$ref: '#/components/schemas/Identity'}}
        namespaces: {type: array, items: {type: string}}
        retired: {type: array, items: {$ref: '#/components/schemas/Identity'}}
        leaked: {type: array, items: {$ref: '#/components/schemas/Identity'}}
        curator: {type: boolean}
        maintainers: {type: array, items: {type: string}}
        packageUpdates: {type: boolean}
    Enrolled:
      allOf: [{$ref: '#/components/schemas/Publisher'}]
      type: object
      required: [matches]
      properties:
        matches: {type: array, items: {$ref: '#/components/schemas/Match'}}
        competing:
          description: For a request, the other publishers that hold or ask for one of its namespaces
          type: array
          items:
            type: object
            required: [namespace, publisher, state]
            properties:
              namespace: {type: string}
              publisher: {type: string}
              state: {type: string, enum: [unreviewed, approved, blocked]}
    Publishers:
      type: object
      required: [items]
      properties:
        items: {type: array, items: {$ref: '#/components/schemas/Enrolled'}}
        next: {type: string}
    Grant:
      type: object
      required: [publisher, identity, namespaces]
      properties:
        publisher: {type: string}
        identity: {$ref: '#/components/schemas/Identity'}
        namespaces: {type: array, items: {type: string}}
        curator: {type: boolean}
        maintainers: {type: array, items: {type: string}}
        transfer: {type: boolean, description: Take the namespaces from the blocked publishers that hold them}
    Enrolment:
      type: object
      required: [request, bundle]
      properties:
        request: {type: string, format: byte}
        bundle: {type: string, format: byte}
    PublisherRuling:
      type: object
      required: [publisher]
      properties:
        publisher: {type: string}
        reason: {type: string}
        entry: {type: integer, format: int64, description: Approve only if this is the publisher's last ledger entry}
    Block:
      type: object
      required: [publisher, reason]
      properties:
        publisher: {type: string}
        reason: {type: string}
        dryRun: {type: boolean, description: "Answer what would happen, and change nothing"}
    Amendment:
      allOf: [{$ref: '#/components/schemas/Enrolled'}]
      type: object
      required: [changes, quarantined]
      properties:
        changes: {type: array, items: {type: string}}
        quarantined: {type: array, items: {$ref: '#/components/schemas/Release'}}
        code: {$ref: '#/components/schemas/CodeLabels'}
        notes: {type: array, items: {type: string}}
    Retirement:
      type: object
      required: [publisher, key]
      properties:
        publisher: {type: string}
        key: {$ref: '#/components/schemas/Digest'}
        leaked: {type: boolean}
        reason: {type: string}
        dryRun: {type: boolean, description: "Answer what would happen, and change nothing"}
    Settings:
      type: object
      required: [publisher]
      properties:
        publisher: {type: string}
        namespaces: {type: array, items: {type: string}}
        maintainers: {type: array, items: {type: string}}
        curator: {type: boolean}
        packageUpdates: {type: boolean}
    RuleID:
      type: object
      required: [kind, name]
      properties:
        kind: {type: string, enum: [allow, deny, protect]}
        name: {type: string}
        publisher: {type: string}
    Rule:
      allOf: [{$ref: '#/components/schemas/RuleID'}]
      type: object
      required: []
      properties:
        reason: {type: string}
    Rules:
      type: object
      required: [items]
      properties:
        items: {type: array, items: {$ref: '#/components/schemas/Rule'}}
    Declared:
      allOf: [{$ref: '#/components/schemas/Publisher'}]
      type: object
      required: []
      properties:
        reason: {type: string}
    Allowlist:
      type: object
      required: [publishers, rules]
      properties:
        publishers: {type: array, items: {$ref: '#/components/schemas/Declared'}}
        rules: {type: array, items: {$ref: '#/components/schemas/Rule'}}
        prune: {type: boolean}
        dryRun: {type: boolean}
    Outcome:
      type: object
      required: [changes, quarantined, notes]
      properties:
        changes: {type: array, items: {type: string}}
        quarantined: {type: array, items: {$ref: '#/components/schemas/Release'}}
        code: {$ref: '#/components/schemas/CodeLabels'}
        notes: {type: array, items: {type: string}}
    NewToken:
      type: object
      required: [name, role, seconds]
      properties:
        name: {type: string}
        role: {$ref: '#/components/schemas/Role'}
        seconds: {type: integer, format: int64, description: "How long it lives"}
    TokenID:
      type: object
      required: [id]
      properties:
        id: {type: string}
    Token:
      type: object
      required: [id, name, role, createdAt, expiresAt, revoked]
      properties:
        id: {type: string}
        name: {type: string}
        role: {$ref: '#/components/schemas/Role'}
        createdAt: {type: string, format: date-time}
        expiresAt: {type: string, format: date-time}
        revoked: {type: boolean}
        token: {type: string, description: "The secret, given once"}
    Tokens:
      type: object
      required: [items]
      properties:
        items: {type: array, items: {$ref: '#/components/schemas/Token'}}
