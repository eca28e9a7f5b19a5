-- +goose Up

-- The destinations in each untrusted result, as hashes. principal is the SHA-256 of a token's subject.
CREATE TABLE gateway_destinations (
    id        bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    principal text NOT NULL,
    server    text NOT NULL,
    tool      text NOT NULL,
    by_org    boolean NOT NULL,
    fields    bigint[],
    in_text   bigint[],
    size      integer NOT NULL,
    seen_at   timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON gateway_destinations (principal, id);
CREATE INDEX ON gateway_destinations (seen_at);
