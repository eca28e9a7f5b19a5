-- +goose Up

-- What waits for a person is counted at each scrape and each request to enrol, and is little of either table.
CREATE INDEX ON releases (submit_entry) WHERE state = 'pending' OR flagged AND state = 'approved';
CREATE INDEX ON publishers (state, entry);
