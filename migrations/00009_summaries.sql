-- +goose Up

-- What each release runs, so that a withdrawal need not read manifests. mac is keyed with a secret from outside the
-- database, and covers both other columns. Replicas write the rows that are missing, so a migration may empty it.
CREATE TABLE release_summaries (
    digest  text PRIMARY KEY,
    summary bytea NOT NULL,
    mac     bytea NOT NULL
);
