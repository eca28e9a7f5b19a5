-- +goose Up

-- One row for each server in the catalog. Replicas fill it from the ledger and the blobs, and check each hit against
-- the ledger. It needs no extension.
CREATE TABLE catalog_search (
    -- In lower case.
    name       text COLLATE "C" PRIMARY KEY,
    -- The last ledger entry that the row reflects.
    entry      bigint NOT NULL,
    publisher  text NOT NULL,
    curated    boolean NOT NULL,
    withdrawn  boolean NOT NULL,
    -- Seconds of Unix time.
    changed_at bigint NOT NULL,
    words      tsvector NOT NULL
);
-- Every search reads the whole list of pending insertions, so it is kept short.
CREATE INDEX ON catalog_search USING gin (words) WITH (gin_pending_list_limit = 512);
CREATE INDEX ON catalog_search (withdrawn, name) INCLUDE (curated);
CREATE INDEX ON catalog_search (withdrawn, changed_at DESC, name) INCLUDE (curated);
CREATE INDEX ON catalog_search (publisher);
