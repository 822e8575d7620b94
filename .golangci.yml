version: "2"
run:
  build-tags: [extra, buildkite, dist, man, upgrade]
linters:
  default: standard
  enable: [bodyclose, copyloopvar, errorlint, forbidigo, gocritic, misspell, nilerr, nolintlint, revive, unconvert]
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
    errcheck:
      exclude-functions:
        - (*os.File).Close # files that were written are synced or closed with a check
        - (io.Closer).Close
        - (*io.PipeReader).Close # it cannot fail
        - (*io.PipeWriter).Close
        - (*net.conn).Close # a socket holds nothing back
        - (net.Conn).Close
        - (net.Listener).Close
        - golang.org/x/sys/unix.Close
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    forbidigo:
      forbid:
        - pattern: ^(fmt\.Print.*|os\.Exit|log\.(Fatal|Print).*)$
          msg: libraries return errors; only cmd prints and exits
  exclusions:
    rules:
      - path: ^(cmd/|tools/|internal/box/boxtest/)|_test\.go$
        linters: [forbidigo]
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
