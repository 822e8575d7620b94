VERSION  ?= $(or $(patsubst v%,%,$(shell git describe --tags --match 'v[0-9]*' --dirty 2>/dev/null)),0.0.0-g$(or $(shell git rev-parse --short HEAD 2>/dev/null),unknown))
PREFIX   ?= /usr/local
GO       ?= go
FUZZTIME ?= 30s
PACKAGES ?= ./...
# The latest release, which programs and stored records may have been written for.
RELEASE  ?= bdea3d2

# Programs that some targets need. Each is built into bin/tools on first use.
GOLANGCI_LINT ?= bin/tools/golangci-lint-v2.15.0
NFPM          ?= bin/tools/nfpm-v2.43.0
APIDIFF       ?= bin/tools/apidiff-v0.0.0-20261121134650-e1094eeca1b5
BUILDKITE     ?= bin/tools/buildkite-agent-v3.138.3

BUILD = CGO_ENABLED=0 $(GO) build -trimpath -ldflags '-s -w -X main.version=$(VERSION)'
# Many tests spend their time waiting, so more of them run at once than there are cores.
TESTFLAGS = -count=1 -timeout 45m -parallel $(shell expr 3 \* $$(nproc))
TEST      = SCRUB_TEST_BINARY='$(CURDIR)/bin/scrub' CGO_ENABLED=0 $(GO) test $(TESTFLAGS)
# $(call each,COMMAND,FLAGS) runs the tests that COMMAND names, as lines of FILE:TEST, a package at a time.
each = set -e; found=$$($(1)); for dir in $$(echo "$$found" | xargs dirname | sort -u); do \
	$(TEST) $(2) -run "^($$(echo "$$found" | sed -n "s|^$$dir/[^/]*:||p" | paste -sd'|'))\$$" $$dir; done

.PHONY: build demo test test-race test-stress test-extra test-upgrade test-machine test-buildkite test-dist test-api
.PHONY: fuzz bench lint manuals dist install clean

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

# The tests that look at -short, at their full size, and one at a time.
stress = find . -name '*_test.go' -exec awk -F'[ (]' \
	'/^func Test/ { name = $$2 } /testing\.Short\(\)/ { print FILENAME ":" name }' {} +
test-stress: build
	@$(call each,$(stress),-parallel 1)

# Only the tests that the tag adds, since `make test` runs the others.
extra = grep -rl --include='*_test.go' '^//go:build.*\bextra\b' . | xargs awk -F'[ (]' '/^func Test/ { print FILENAME ":" $$2 }'
test-extra: build
	@$(call each,$(extra),-tags extra)

test-upgrade: build bin/release-$(RELEASE)/scrub
	SCRUB_TEST_RELEASE='$(CURDIR)/bin/release-$(RELEASE)/scrub' $(TEST) -tags upgrade -run '^TestUpgrade' ./e2e

test-machine: dist
	testdata/machine/run

test-buildkite: build $(BUILDKITE)
	SCRUB_TEST_BUILDKITE='$(abspath $(BUILDKITE))' $(TEST) -tags buildkite -run '^TestRealBuildkite' ./e2e

test-dist: dist
	SCRUB_TEST_DIST='$(CURDIR)/dist' $(TEST) -tags dist -run '^TestDist' ./e2e

test-api: $(APIDIFF)
	.ci/api $(APIDIFF) $(RELEASE)

fuzz:
	@set -e; grep -rHo --include='*_test.go' '^func Fuzz[A-Za-z0-9_]*' . | while IFS=': ' read -r file _ name; do \
		$(TEST) -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZTIME) "$${file%/*}"; \
	done

bench: build
	$(TEST) -run '^$$' -bench . -benchtime 1x -p 1 ./bench ./tui

lint: $(GOLANGCI_LINT)
	CGO_ENABLED=0 $(GOLANGCI_LINT) run --allow-serial-runners ./...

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

bin/tools/apidiff-%:
	$(call tool,golang.org/x/exp/cmd/apidiff@$*,apidiff)

bin/tools/nfpm-%:
	$(call tool,github.com/goreleaser/nfpm/v2/cmd/nfpm@$*,nfpm)

bin/tools/buildkite-agent-%:
	GOTOOLCHAIN=go1.27.3 $(call tool,github.com/buildkite/agent/v3@$*,agent)
