version: "2"
run:
  build-tags: [extra, buildkite, dist, man]
linters:
  default: standard
  enable: [bodyclose, copyloopvar, depguard, errorlint, forbidigo, gocritic, misspell, nilerr, nolintlint, revive, unconvert]
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
    errcheck:
      exclude-functions:
        - (*os.File).Close # files that were written are synced or closed with a check
        - (io.Closer).Close
        - golang.org/x/sys/unix.Close
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    forbidigo:
      forbid:
        - pattern: ^(fmt\.Print.*|os\.Exit|log\.(Fatal|Print).*)$
          msg: libraries return errors; only cmd prints and exits
    depguard:
      # Imports run down this list: no package imports one above it.
      rules:
        report:
          files: ["${base-path}/internal/report/**", "!$test"]
          list-mode: lax
          deny: [&tui {pkg: github.com/scrub/scrub/tui}]
        preset:
          files: ["${base-path}/internal/preset/**", "!$test"]
          list-mode: lax
          deny: [*tui, &report {pkg: github.com/scrub/scrub/internal/report}]
        probe:
          files: ["${base-path}/internal/probe/**", "!$test"]
          list-mode: lax
          deny: [*tui, *report, &preset {pkg: github.com/scrub/scrub/internal/preset}]
        task:
          files: ["${base-path}/internal/task/**", "!$test"]
          list-mode: lax
          deny: [*tui, *report, *preset, &probe {pkg: github.com/scrub/scrub/internal/probe}]
        scrub:
          files: ["${base-path}/*.go", "!$test"]
          list-mode: lax
          deny: [*tui, *report, *preset, *probe, &task {pkg: github.com/scrub/scrub/internal/task}]
        leakcheck:
          files: ["${base-path}/leakcheck/**", "!$test"]
          list-mode: lax
          deny: [*tui, *report, *preset, *probe, *task, &scrub {pkg: github.com/scrub/scrub$}]
        watch:
          files: ["${base-path}/watch/**", "!$test"]
          list-mode: lax
          deny: [*tui, *report, *preset, *probe, *task, *scrub, &leakcheck {pkg: github.com/scrub/scrub/leakcheck}]
        audit:
          files: ["${base-path}/audit/**", "!$test"]
          list-mode: lax
          deny: [*tui, *report, *preset, *probe, *task, *scrub, *leakcheck, &watch {pkg: github.com/scrub/scrub/watch}]
        surface:
          files: ["${base-path}/internal/surface/**", "!$test"]
          list-mode: lax
          deny: [*tui, *report, *preset, *probe, *task, *scrub, *leakcheck, *watch, &audit {pkg: github.com/scrub/scrub/audit}]
        secrets:
          files: ["${base-path}/internal/secrets/**", "!$test"]
          list-mode: lax
          deny: [*tui, *report, *preset, *probe, *task, *scrub, *leakcheck, *watch, *audit, &surface {pkg: github.com/scrub/scrub/internal/surface}]
        cache:
          files: ["${base-path}/internal/cache/**", "!$test"]
          list-mode: lax
          deny: [*tui, *report, *preset, *probe, *task, *scrub, *leakcheck, *watch, *audit, *surface, &secrets {pkg: github.com/scrub/scrub/internal/secrets}]
        state:
          files: ["${base-path}/internal/state/**", "!$test"]
          list-mode: lax
          deny: [*tui, *report, *preset, *probe, *task, *scrub, *leakcheck, *watch, *audit, *surface, *secrets, &cache {pkg: github.com/scrub/scrub/internal/cache}]
        spawn:
          files: ["${base-path}/internal/spawn/**", "!$test"]
          list-mode: lax
          deny: [*tui, *report, *preset, *probe, *task, *scrub, *leakcheck, *watch, *audit, *surface, *secrets, *cache, &state {pkg: github.com/scrub/scrub/internal/state}]
        tree:
          files: ["${base-path}/internal/tree/**", "!$test"]
          list-mode: lax
          deny: [*tui, *report, *preset, *probe, *task, *scrub, *leakcheck, *watch, *audit, *surface, *secrets, *cache, *state, &spawn {pkg: github.com/scrub/scrub/internal/spawn}]
        box:
          files: ["${base-path}/internal/box/**", "!$test"]
          list-mode: lax
          deny: [*tui, *report, *preset, *probe, *task, *scrub, *leakcheck, *watch, *audit, *surface, *secrets, *cache, *state, *spawn, &tree {pkg: github.com/scrub/scrub/internal/tree}]
        rules:
          files: ["${base-path}/rules/**", "!$test"]
          list-mode: lax
          deny: [*tui, *report, *preset, *probe, *task, *scrub, *leakcheck, *watch, *audit, *surface, *secrets, *cache, *state, *spawn, *tree, &box {pkg: github.com/scrub/scrub/internal/box}]
  exclusions:
    rules:
      - path: ^(cmd/|tools/|internal/box/boxtest/)|_test\.go$
        linters: [forbidigo]
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
