-- +goose Up

-- The one row that every write locks: the signed status, and the list whose digest it holds.
CREATE TABLE ledger_head (
    id        boolean PRIMARY KEY DEFAULT true CHECK (id),
    status    bytea NOT NULL,
    withdrawn bytea NOT NULL,
    -- True from a restore until the operator has said that no entry is lost, or has begun an epoch.
    restored  boolean NOT NULL DEFAULT false
);

CREATE TABLE ledger_entries (
    idx  bigint PRIMARY KEY,
    data bytea NOT NULL
);

-- The Merkle tree, by tlog's stored hash index.
CREATE TABLE ledger_hashes (
    idx  bigint PRIMARY KEY,
    hash bytea NOT NULL
);

-- The next five tables index the ledger. Their entry columns lead to the signed record.
CREATE TABLE publishers (
    id    text PRIMARY KEY,
    state text NOT NULL,
    entry bigint NOT NULL
);

CREATE TABLE identities (
    fingerprint text PRIMARY KEY,
    publisher   text NOT NULL REFERENCES publishers ON DELETE CASCADE
);
CREATE INDEX ON identities (publisher);

CREATE TABLE namespaces (
    namespace text NOT NULL,
    publisher text NOT NULL REFERENCES publishers ON DELETE CASCADE,
    PRIMARY KEY (namespace, publisher)
);
CREATE INDEX ON namespaces (publisher);

CREATE TABLE releases (
    digest         text PRIMARY KEY,
    name           text NOT NULL,
    version        text NOT NULL,
    publisher      text NOT NULL,
    state          text NOT NULL,
    reason         text NOT NULL,
    submitted_at   timestamptz NOT NULL,
    updated_at     timestamptz NOT NULL,
    submit_entry   bigint NOT NULL,
    -- 0 where there is none: entry 0 is always the registry's key.
    approval_entry bigint NOT NULL,
    -- The last entry that rejected or withdrew the release.
    setback_entry  bigint NOT NULL,
    curated        boolean NOT NULL,
    flagged        boolean NOT NULL
);
CREATE UNIQUE INDEX ON releases (lower(name COLLATE "C"), version);
CREATE INDEX ON releases (submit_entry);
CREATE INDEX ON releases (state, submit_entry);
CREATE INDEX ON releases (publisher, state);
CREATE INDEX ON releases (approval_entry);

CREATE TABLE tool_names (
    approval_entry bigint NOT NULL,
    tool           text NOT NULL,
    PRIMARY KEY (approval_entry, tool)
);
CREATE INDEX ON tool_names (tool);

-- The ledger entries that are still to reach the webhook, or the outside OCI registry.
CREATE TABLE outbox (
    queue    text NOT NULL,
    entry    bigint NOT NULL,
    attempts integer NOT NULL DEFAULT 0,
    due      timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (queue, entry)
);
CREATE INDEX ON outbox (queue, due);

-- hash is keyed with a secret from outside the database, and covers the name, role and expiry.
CREATE TABLE tokens (
    id         text PRIMARY KEY,
    name       text NOT NULL,
    role       text NOT NULL,
    hash       bytea NOT NULL,
    created_at timestamptz NOT NULL,
    expires_at timestamptz NOT NULL,
    revoked    boolean NOT NULL DEFAULT false
);
