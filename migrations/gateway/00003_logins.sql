-- +goose Up

-- Each principal's OAuth logins. id is the SHA-256 of the principal and the server. sealed is encrypted with a key
-- that the database does not have, and is null if there is no login.
CREATE TABLE gateway_logins (
    id           text PRIMARY KEY,
    sealed       bytea,
    -- An instance holds this lease while it renews the login.
    locked_by    text,
    locked_until timestamptz,
    -- Every instance ends the sessions that used the login before this time.
    logged_out_at timestamptz
);
CREATE INDEX ON gateway_logins (logged_out_at) WHERE logged_out_at IS NOT NULL;
