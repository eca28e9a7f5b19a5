version: "2"
run:
  tests: true
linters:
  default: standard
  enable:
    - bodyclose
    - errorlint
    - misspell
    - nilerr
    - unconvert
    - unparam
    - wastedassign
  settings:
    staticcheck:
      # QF1008 would turn release.Ref.String() into release.String(), which hides what is printed.
      checks: [all, -QF1008]
  exclusions:
    presets:
      - std-error-handling
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
