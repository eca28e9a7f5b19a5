-- +goose Up

-- What each person saw last of a review, a quarantine or a request. A row can only make the registry refuse a decision.
CREATE TABLE last_shown (
    subject  text NOT NULL,
    shown    text NOT NULL,
    person   text NOT NULL,
    machine  text NOT NULL,
    shown_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (subject, person, machine)
);
CREATE INDEX last_shown_by_person ON last_shown (person, shown_at);
