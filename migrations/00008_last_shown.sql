-- +goose Up

-- What each person saw last of a review, a quarantine or a request. A row can only make the registry refuse a decision.
CREATE TABLE last_shown (
    subject text NOT NULL,
    shown   text NOT NULL,
    person  text NOT NULL,
    PRIMARY KEY (subject, person)
);
