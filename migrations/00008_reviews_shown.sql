-- +goose Up

-- The review of a waiting release that each person saw last. A row can only make the registry refuse an approval.
CREATE TABLE reviews_shown (
    -- In lower case.
    name    text NOT NULL,
    version text NOT NULL,
    person  text NOT NULL,
    shown   text NOT NULL,
    PRIMARY KEY (name, version, person)
);
