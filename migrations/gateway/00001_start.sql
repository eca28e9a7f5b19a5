-- +goose Up

-- The key under which every instance seals confirmations. The first instance makes it.
CREATE TABLE gateway_key (
    one boolean PRIMARY KEY DEFAULT true CHECK (one),
    key bytea NOT NULL
);

CREATE TABLE gateway_spent (
    id         text PRIMARY KEY,
    expires_at timestamptz NOT NULL
);
CREATE INDEX ON gateway_spent (expires_at);

-- The risk labels of each principal's recent calls, as bits. principal is the SHA-256 of a token's subject.
CREATE TABLE gateway_seen (
    principal text PRIMARY KEY,
    risk      integer NOT NULL,
    seen_at   timestamptz NOT NULL
);
