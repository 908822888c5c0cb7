version: "2"
run:
  build-tags: [guest, conformance]
linters:
  enable: [bodyclose, copyloopvar, errorlint, intrange, misspell, nilnesserr, nolintlint, unconvert, usestdlibvars]
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
