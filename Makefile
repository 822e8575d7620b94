VERSION  ?= $(or $(patsubst v%,%,$(shell git describe --tags --match 'v[0-9]*' --dirty 2>/dev/null)),0.0.0-g$(or $(shell git rev-parse --short HEAD 2>/dev/null),unknown))
PREFIX   ?= /usr/local
GO       ?= go
FUZZTIME ?= 30s
PACKAGES ?= ./...
# The releases whose stored records must still open.
RELEASES ?= bdea3d2 a3f4449
VULNDB   ?= https://vuln.go.dev

# Programs that some targets need. Each is built into bin/tools on first use.
GOLANGCI_LINT ?= bin/tools/golangci-lint-v2.15.0
NFPM          ?= bin/tools/nfpm-v2.43.0
GOVULNCHECK   ?= bin/tools/govulncheck-v1.10.0
BUILDKITE     ?= bin/tools/buildkite-agent-v3.138.3

BUILD = CGO_ENABLED=0 $(GO) build -trimpath -ldflags '-s -w -X main.version=$(VERSION)'
# Many tests spend their time waiting, so more of them run at once than there are cores.
TESTFLAGS = -count=1 -timeout 60m -parallel $(shell expr 3 \* $$(nproc))
TEST      = SCRUB_TEST_BINARY='$(CURDIR)/bin/scrub' CGO_ENABLED=0 $(GO) test $(TESTFLAGS)

.PHONY: build demo test test-race test-stress test-extra test-upgrade test-machine test-buildkite test-dist
.PHONY: fuzz bench lint vulncheck manuals dist install clean

build:
	$(BUILD) -o bin/scrub ./cmd/scrub

demo: build
	bin/scrub demo

test: build
	$(TEST) -short $(PACKAGES)

# The same tests, with the race detector in them and in scrub, and scrub's coverage. It needs root and a C compiler.
# Package idler says why it is left out.
covered = $(GO) list -tags boxcoverage ./... | grep -v /sys/idler | paste -sd,
test-race:
	CGO_ENABLED=1 $(GO) build -race -coverpkg "$$($(covered))" -tags boxcoverage,osusergo,netgo -o bin/race/scrub ./cmd/scrub
	rm -rf bin/coverage && mkdir -p bin/coverage && mkdir -m 777 bin/coverage/counters
	SCRUB_TEST_BINARY='$(CURDIR)/bin/race/scrub' SCRUB_TEST_COVERAGE='$(CURDIR)/bin/coverage' \
		GORACE='halt_on_error=1 atexit_sleep_ms=0' CGO_ENABLED=1 $(GO) test $(TESTFLAGS) -race -short $(PACKAGES)
	$(GO) tool covdata textfmt -i bin/coverage/counters -o bin/coverage/profile
	$(GO) tool cover -func bin/coverage/profile -o bin/coverage/functions
	@awk 'END { print "scrub, run as root, covered", $$NF, "of its statements" }' bin/coverage/functions

# Every test at its full size, and one at a time. None is picked by name, so none can be missed.
test-stress: build
	$(TEST) -timeout 4h -p 1 -parallel 1 $(PACKAGES)

# $(call only,TAG,PATTERN,PACKAGES) runs the tests that match, and fails if there is none.
only = $(TEST) -tags $(1) -list "$(2)" $(3) | grep '^Test' && $(TEST) -tags $(1) -p 1 -run "$(2)" $(3)

# Only the tests that the tag adds, since `make test` runs the others.
extra_files = $(shell grep -rl --include='*_test.go' '^//go:build.*\bextra\b' .)
extra_tests = $(shell grep -ho '^func Test\w*' $(extra_files) /dev/null | cut -c6- | paste -sd'|')
test-extra: build
	$(call only,extra,^($(extra_tests))\$$,$(sort $(dir $(extra_files))))

test-upgrade: build $(RELEASES:%=bin/release-%/scrub)
	export SCRUB_TEST_RELEASES='$(RELEASES)'; $(call only,upgrade,^TestUpgrade,./e2e)

test-machine: dist
	testdata/machine/run

test-buildkite: build $(BUILDKITE)
	export SCRUB_TEST_BUILDKITE='$(abspath $(BUILDKITE))'; $(call only,buildkite,^TestRealBuildkite,./e2e)

test-dist: dist
	export SCRUB_TEST_DIST='$(CURDIR)/dist'; $(call only,dist,^TestDist,./e2e)

fuzz:
	@set -e; grep -rHo --include='*_test.go' '^func Fuzz[A-Za-z0-9_]*' . | while IFS=': ' read -r file _ name; do \
		$(TEST) -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZTIME) "$${file%/*}"; \
	done

bench: build
	$(TEST) -run '^$$' -bench . -benchtime 1x -p 1 ./bench ./tui

lint: $(GOLANGCI_LINT)
	CGO_ENABLED=0 $(GOLANGCI_LINT) run --allow-serial-runners ./...

vulncheck: $(GOVULNCHECK)
	CGO_ENABLED=0 $(GOVULNCHECK) -db '$(VULNDB)' ./...

# The tag adds the command that writes them, so the shipped binary lacks cobra/doc.
manuals:
	$(BUILD) -tags man -o bin/scrub-man ./cmd/scrub
	rm -rf bin/share
	SOURCE_DATE_EPOCH=$${SOURCE_DATE_EPOCH:-$$(git log -1 --format=%ct 2>/dev/null || date +%s)} bin/scrub-man manuals bin/share

dist: manuals $(NFPM)
	for arch in amd64 arm64; do GOOS=linux GOARCH=$$arch $(BUILD) -o bin/$$arch/scrub ./cmd/scrub || exit; done
	VERSION='$(VERSION)' NFPM='$(abspath $(NFPM))' packaging/dist.sh amd64 arm64

install: build manuals
	install -D -m 755 bin/scrub '$(DESTDIR)$(PREFIX)/bin/scrub'
	cd bin && find share -type f -exec install -D -m 644 {} '$(abspath $(DESTDIR)$(PREFIX))/{}' ';'

clean:
	rm -rf bin dist

# It needs the git history.
bin/release-%/scrub:
	set -e; source=$$(mktemp -d); trap 'rm -rf "$$source"' EXIT; git archive -o "$$source/tar" $*; cd "$$source"; tar -xf tar; \
		CGO_ENABLED=0 $(GO) build -trimpath -o '$(CURDIR)/$@' ./cmd/scrub

# $(call tool,PACKAGE@VERSION,PROGRAM) builds a program outside this module.
tool = CGO_ENABLED=0 GOBIN='$(CURDIR)/bin/tools' $(GO) install $(1) && mv bin/tools/$(2) $@

bin/tools/golangci-lint-%:
	$(call tool,github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$*,golangci-lint)

bin/tools/govulncheck-%:
	$(call tool,golang.org/x/vuln/cmd/govulncheck@$*,govulncheck)

bin/tools/nfpm-%:
	$(call tool,github.com/goreleaser/nfpm/v2/cmd/nfpm@$*,nfpm)

bin/tools/buildkite-agent-%:
	GOTOOLCHAIN=go1.27.3 $(call tool,github.com/buildkite/agent/v3@$*,agent)
