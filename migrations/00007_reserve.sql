-- +goose Up

-- This table only takes up space, which a withdrawal can free when the disk is full. Its pages are mostly empty, so
-- a dump of it is small. It is unlogged, so Postgres empties it after a crash, and then has room to recover.
-- It has no index and no column of varying size, because emptying those would itself need space.
CREATE UNLOGGED TABLE disk_reserve (filling name NOT NULL) WITH (fillfactor = 10);
