-- +goose Up

-- These tables hold what machines and people have told the registry. No decision depends on them.

CREATE TABLE devices (
    id            text COLLATE "C" PRIMARY KEY,
    sequence      bigint NOT NULL,
    -- A checkin.Machine, from the last check-in.
    machine       jsonb NOT NULL,
    -- The last name that the issuer vouched for, and whether it did so at the last check-in.
    signed_in_as  text NOT NULL,
    verified      boolean NOT NULL,
    last_seen     timestamptz NOT NULL,
    present_until timestamptz NOT NULL
) WITH (fillfactor = 80);

CREATE TABLE device_servers (
    device      text COLLATE "C" NOT NULL REFERENCES devices ON DELETE CASCADE,
    digest      text NOT NULL,
    name        text COLLATE "C" NOT NULL,
    version     text COLLATE "C" NOT NULL,
    state       text NOT NULL,
    present     boolean NOT NULL,
    calls       bigint NOT NULL,
    first_used  timestamptz,
    last_used   timestamptz,
    credentials jsonb NOT NULL,
    callers     jsonb NOT NULL,
    changes     jsonb NOT NULL,
    changed     boolean NOT NULL,
    PRIMARY KEY (device, digest)
) WITH (fillfactor = 80);
CREATE INDEX ON device_servers (lower(name), device);
CREATE INDEX ON device_servers (lower(name), version, device);
CREATE INDEX ON device_servers (digest) WHERE changed;

-- The addresses from which a client that knows no policy has asked for the status.
CREATE TABLE old_clients (
    address   text PRIMARY KEY,
    actor     text NOT NULL,
    last_seen timestamptz NOT NULL
);

CREATE TABLE server_requests (
    id          text PRIMARY KEY,
    name        text NOT NULL,
    reason      text NOT NULL,
    requester   text NOT NULL,
    verified    boolean NOT NULL,
    created_at  timestamptz NOT NULL,
    state       text NOT NULL,
    answer      text NOT NULL DEFAULT '',
    answered_by text NOT NULL DEFAULT '',
    answered_at timestamptz
);
CREATE INDEX ON server_requests (state, created_at);
