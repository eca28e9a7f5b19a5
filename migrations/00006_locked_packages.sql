-- +goose Up

-- The packages in each release's code lock. package is ECOSYSTEM:NAME. It is rebuilt from the stored manifests.
CREATE TABLE locked_packages (
    submit_entry bigint NOT NULL,
    package      text NOT NULL,
    version      text NOT NULL,
    PRIMARY KEY (submit_entry, package, version)
);
CREATE INDEX ON locked_packages (package, submit_entry);
