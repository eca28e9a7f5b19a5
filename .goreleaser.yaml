# Release archives. docs/install.md says how to build and check them.
version: 2
project_name: assay

builds:
  - main: ./cmd/assay
    env: [CGO_ENABLED=0]
    goos: [linux, darwin, windows]
    goarch: [amd64, arm64]
    # A snapshot keeps its paths, and so shares the build cache with go build and go test.
    flags: ["{{ if not .IsSnapshot }}-trimpath{{ end }}"]
    ldflags: ["-s -w -X main.version={{ .Version }}"]
    mod_timestamp: "{{ .CommitTimestamp }}"

archives:
  - name_template: "assay_{{ .Version }}_{{ .Os }}_{{ .Arch }}"
    formats: [tar.gz]
    format_overrides:
      - goos: windows
        formats: [zip]
    files: [README.md, NOTICE, "docs/*.md", "docs/guides/*.md", "docs/*.png"]

checksum:
  name_template: checksums.txt

changelog:
  disable: true

release:
  draft: true
  github: {owner: assay-mcp, name: assay}
