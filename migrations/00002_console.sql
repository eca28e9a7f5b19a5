-- +goose Up

-- The console's sessions and one-time links. id and hash are keyed with a secret from outside the
-- database, and hash covers every other column, so no edit makes a session or changes one.
CREATE TABLE sessions (
    id         bytea PRIMARY KEY,
    hash       bytea NOT NULL,
    actor      text NOT NULL,
    role       text NOT NULL,
    -- The id of the API token that it stands for, or '' after a sign-in with OIDC.
    token      text NOT NULL,
    expires_at timestamptz NOT NULL
);
CREATE INDEX ON sessions (expires_at);
