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
      # Each package may import only those of the project that it lists, and they come before it here.
      rules:
        box-coverage:
          files: ["${base-path}/internal/box/coverage/*.go", "!$test"]
          list-mode: lax
          deny: &project [{pkg: github.com/scrub/scrub, desc: "imports run down the table in ARCHITECTURE.md"}]
        bounded:
          files: ["${base-path}/internal/bounded/*.go", "!$test"]
          list-mode: lax
          deny: *project
        escape:
          files: ["${base-path}/internal/escape/*.go", "!$test"]
          list-mode: lax
          deny: *project
        fault:
          files: ["${base-path}/internal/fault/*.go", "!$test"]
          list-mode: lax
          deny: *project
        pattern:
          files: ["${base-path}/internal/pattern/*.go", "!$test"]
          list-mode: lax
          deny: *project
        sys:
          files: ["${base-path}/internal/sys/**", "!$test"]
          list-mode: lax
          deny: *project
          allow: [&fault github.com/scrub/scrub/internal/fault$,
            &pattern github.com/scrub/scrub/internal/pattern$, &sys github.com/scrub/scrub/internal/sys]
        tui-hush:
          files: ["${base-path}/tui/internal/hush/*.go", "!$test"]
          list-mode: lax
          deny: *project
        patch:
          files: ["${base-path}/internal/patch/*.go", "!$test"]
          list-mode: lax
          deny: *project
        tripwire:
          files: ["${base-path}/internal/tripwire/*.go", "!$test"]
          list-mode: lax
          deny: *project
          allow: [*fault]
        layer:
          files: ["${base-path}/internal/layer/*.go", "!$test"]
          list-mode: lax
          deny: *project
          allow: [*fault, *pattern, *sys]
        box:
          files: ["${base-path}/internal/box/*.go", "!$test"]
          list-mode: lax
          deny: *project
          allow: [*sys]
        secrets-credfile:
          files: ["${base-path}/internal/secrets/credfile/*.go", "!$test"]
          list-mode: lax
          deny: *project
          allow: [&bounded github.com/scrub/scrub/internal/bounded$, *pattern]
        secrets:
          files: ["${base-path}/internal/secrets/*.go", "!$test"]
          list-mode: lax
          deny: *project
          allow: [*bounded, *fault, github.com/scrub/scrub/internal/secrets/credfile$]
        rules:
          files: ["${base-path}/rules/*.go", "!$test"]
          list-mode: lax
          deny: *project
          allow: [*bounded, &escape github.com/scrub/scrub/internal/escape$, *fault, *pattern]
        box-boxtest:
          files: ["${base-path}/internal/box/boxtest/*.go", "!$test"]
          list-mode: lax
          deny: *project
          allow: [&box github.com/scrub/scrub/internal/box$]
        redact:
          files: ["${base-path}/internal/redact/*.go", "!$test"]
          list-mode: lax
          deny: *project
          allow: [*escape, &secrets github.com/scrub/scrub/internal/secrets$,
            &rules github.com/scrub/scrub/rules$]
        handover-revoke:
          files: ["${base-path}/internal/handover/revoke/*.go", "!$test"]
          list-mode: lax
          deny: *project
          allow: [*sys, *rules]
        sandbox:
          files: ["${base-path}/internal/sandbox/*.go", "!$test"]
          list-mode: lax
          deny: *project
          allow: [*fault, *sys, *rules,
            &layer github.com/scrub/scrub/internal/layer$, &tripwire github.com/scrub/scrub/internal/tripwire$]
        scope:
          files: ["${base-path}/internal/scope/*.go", "!$test"]
          list-mode: lax
          deny: *project
          allow: [*pattern, *sys, *rules]
        source-cache:
          files: ["${base-path}/internal/source/cache/*.go", "!$test"]
          list-mode: lax
          deny: *project
          allow: [*bounded, *pattern, *sys]
        source-surface:
          files: ["${base-path}/internal/source/surface/*.go", "!$test"]
          list-mode: lax
          deny: *project
          allow: [*fault, *pattern, &redact github.com/scrub/scrub/internal/redact$, *sys, *rules]
        audit:
          files: ["${base-path}/audit/*.go", "!$test"]
          list-mode: lax
          deny: *project
          allow: [*pattern, *redact, *secrets, &source-surface github.com/scrub/scrub/internal/source/surface$, *sys,
            *rules]
        inspect:
          files: ["${base-path}/internal/inspect/*.go", "!$test"]
          list-mode: lax
          deny: *project
          allow: [&audit github.com/scrub/scrub/audit$, *fault, *redact, *source-surface, *sys, *rules]
        egress:
          files: ["${base-path}/internal/egress/*.go", "!$test"]
          list-mode: lax
          deny: *project
          allow: [*audit, *redact, *rules]
        probe:
          files: ["${base-path}/internal/probe/*.go", "!$test"]
          list-mode: lax
          deny: *project
          allow: [*audit, *bounded, *fault, &sandbox github.com/scrub/scrub/internal/sandbox$, *secrets, *sys, *rules,
            &egress github.com/scrub/scrub/internal/egress$, *layer]
        report:
          files: ["${base-path}/internal/report/*.go", "!$test"]
          list-mode: lax
          deny: *project
          allow: [*audit, *bounded, *escape, *fault, *sys, *rules]
        state:
          files: ["${base-path}/internal/state/*.go", "!$test"]
          list-mode: lax
          deny: *project
          allow: [*audit, *fault, *sys]
        leakcheck:
          files: ["${base-path}/leakcheck/*.go", "!$test"]
          list-mode: lax
          deny: *project
          allow: [*audit, *fault, *sys]
        watch:
          files: ["${base-path}/watch/*.go", "!$test"]
          list-mode: lax
          deny: *project
          allow: [*audit, *escape, *fault, *pattern, *redact, *sys]
        handover:
          files: ["${base-path}/internal/handover/*.go", "!$test"]
          list-mode: lax
          deny: *project
          allow: [*audit, *fault, *pattern, *redact, &scope github.com/scrub/scrub/internal/scope$,
            &state github.com/scrub/scrub/internal/state$, *sys, *rules]
        trash:
          files: ["${base-path}/internal/trash/*.go", "!$test"]
          list-mode: lax
          deny: *project
          allow: [*state, *sys]
        enrolment:
          files: ["${base-path}/internal/enrolment/*.go", "!$test"]
          list-mode: lax
          deny: *project
          allow: [*audit, *fault, &handover github.com/scrub/scrub/internal/handover$, *pattern, *scope, *state, *sys,
            *rules,
            *layer]
        source:
          files: ["${base-path}/internal/source/*.go", "!$test"]
          list-mode: lax
          deny: *project
          allow: [*audit, &enrolment github.com/scrub/scrub/internal/enrolment$, *fault, *handover, *pattern, *scope,
            &source-cache github.com/scrub/scrub/internal/source/cache$, *source-surface, *state, *sys, *rules,
            *layer, &trash github.com/scrub/scrub/internal/trash$]
        reset:
          files: ["${base-path}/internal/reset/*.go", "!$test"]
          list-mode: lax
          deny: *project
          allow: [*audit, *enrolment, *fault, *pattern, &source github.com/scrub/scrub/internal/source$, *sys, *rules]
        proof:
          files: ["${base-path}/internal/proof/*.go", "!$test"]
          list-mode: lax
          deny: *project
          allow: [*audit, *enrolment, *pattern, *redact, &reset github.com/scrub/scrub/internal/reset$, *scope, *source,
            *state, *sys, &leakcheck github.com/scrub/scrub/leakcheck$, *rules,
            *layer, *sandbox]
        errand:
          files: ["${base-path}/internal/errand/*.go", "!$test"]
          list-mode: lax
          deny: *project
          allow: [*audit, *enrolment, *fault, *handover, *layer, github.com/scrub/scrub/internal/patch$, *pattern,
            &proof github.com/scrub/scrub/internal/proof$, *redact, *reset, *scope, *source, *state, *sys, *rules]
        lifecycle:
          files: ["${base-path}/internal/lifecycle/*.go", "!$test"]
          list-mode: lax
          deny: *project
          allow: [*audit, *enrolment, *fault, *handover, *pattern, *proof, *redact,
            &report github.com/scrub/scrub/internal/report$, *reset, *scope, *source, *state, *sys, *rules,
            &watch github.com/scrub/scrub/watch$,
            &errand github.com/scrub/scrub/internal/errand$, *layer, *trash]
        baseline:
          files: ["${base-path}/internal/baseline/*.go", "!$test"]
          list-mode: lax
          deny: *project
          allow: [*audit, *enrolment, *fault, &lifecycle github.com/scrub/scrub/internal/lifecycle$, *pattern, *proof,
            *reset, *scope, *source, *source-cache, *source-surface, *state, *sys, *rules]
        task:
          files: ["${base-path}/internal/task/*.go", "!$test"]
          list-mode: lax
          deny: *project
          allow: [*audit, *enrolment, *fault, *handover,
            &handover-revoke github.com/scrub/scrub/internal/handover/revoke$, *lifecycle, *pattern, *redact, *sandbox,
            *scope, *source, *state, *sys, *rules, *watch,
            *egress, *errand, *layer, *proof, *tripwire]
        preset:
          files: ["${base-path}/internal/preset/*.go", "!$test"]
          list-mode: lax
          deny: *project
          allow: [*audit, &baseline github.com/scrub/scrub/internal/baseline$, *bounded, *enrolment, *fault, *lifecycle,
            *pattern, *proof, *scope, *state, *sys, &task github.com/scrub/scrub/internal/task$, *rules]
        serve:
          files: ["${base-path}/internal/serve/*.go", "!$test"]
          list-mode: lax
          deny: *project
          allow: [*audit, *baseline, *enrolment, *fault, *lifecycle, &preset github.com/scrub/scrub/internal/preset$,
            *proof, *report, *state, *sys, *task]
        upkeep:
          files: ["${base-path}/internal/upkeep/*.go", "!$test"]
          list-mode: lax
          deny: *project
          allow: [*audit, *baseline, *enrolment, *fault, *lifecycle, *preset, *state, *sys, *task, *rules]
        scrub:
          files: ["${base-path}/scrub/*.go", "!$test"]
          list-mode: lax
          deny: *project
          allow: [*audit, *baseline, *enrolment, *fault, &inspect github.com/scrub/scrub/internal/inspect$, *lifecycle,
            *preset, *proof, *report, *reset, *sandbox, *scope, &serve github.com/scrub/scrub/internal/serve$, *source,
            *state, *sys, *task, &upkeep github.com/scrub/scrub/internal/upkeep$, *rules,
            *errand, *escape, *redact, *trash]
        compat:
          files: ["${base-path}/*.go", "!$test"]
          list-mode: lax
          deny: *project
          allow: [*audit, &scrub github.com/scrub/scrub/scrub$]
        demo:
          files: ["${base-path}/internal/demo/*.go", "!$test"]
          list-mode: lax
          deny: *project
          allow: [*audit, *box, *escape, *fault, *report, *sys, *scrub]
        triage:
          files: ["${base-path}/internal/triage/*.go", "!$test"]
          list-mode: lax
          deny: *project
          allow: [*audit, *rules, *scrub, *watch]
        tui:
          files: ["${base-path}/tui/*.go", "!$test"]
          list-mode: lax
          deny: *project
          allow: [*audit, *escape, *fault, *redact, *report, *sys, &triage github.com/scrub/scrub/internal/triage$,
            *rules, *scrub, &tui-hush github.com/scrub/scrub/tui/internal/hush$, *watch]
        cmd-scrub:
          files: ["${base-path}/cmd/scrub/*.go", "!$test"]
          list-mode: lax
          deny: *project
          allow: [*audit, *box, &box-coverage github.com/scrub/scrub/internal/box/coverage$,
            &demo github.com/scrub/scrub/internal/demo$, *enrolment, *escape, *fault, *lifecycle, *preset,
            &probe github.com/scrub/scrub/internal/probe$, *redact, *report, *state, *sys, *task, *leakcheck, *rules,
            *scrub, &tui github.com/scrub/scrub/tui$, *watch,
            *serve]
  exclusions:
    rules:
      - path: ^(cmd/|tools/|internal/box/boxtest/)|_test\.go$
        linters: [forbidigo]
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
