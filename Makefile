VERSION  ?= $(or $(patsubst v%,%,$(shell git describe --tags --match 'v[0-9]*' --dirty 2>/dev/null)),0.0.0-g$(or $(shell git rev-parse --short HEAD 2>/dev/null),unknown))
PREFIX   ?= /usr/local
GO       ?= go
FUZZTIME ?= 30s
# The latest release, which programs and stored records may have been written for.
RELEASE  ?= bdea3d2

# Programs that some targets need. Each is built into bin/tools on first use.
GOLANGCI_LINT ?= bin/tools/golangci-lint-v2.15.0
NFPM          ?= bin/tools/nfpm-v2.43.0
APIDIFF       ?= bin/tools/apidiff-v0.0.0-20261121134650-e1094eeca1b5
BUILDKITE     ?= bin/tools/buildkite-agent-v3.138.3

BUILD = CGO_ENABLED=0 $(GO) build -trimpath -ldflags '-s -w -X main.version=$(VERSION)'
# The race detector needs cgo. The binary under test is the static one either way.
TEST  = SCRUB_TEST_BINARY='$(CURDIR)/bin/scrub' $(if $(RACE),CGO_ENABLED=1,CGO_ENABLED=0) \
	$(GO) test -count=1 -timeout 45m $(if $(RACE),-race)

.PHONY: build demo test test-extra test-buildkite test-dist test-api fuzz bench lint manuals dist install clean

build:
	$(BUILD) -o bin/scrub ./cmd/scrub

demo: build
	bin/scrub demo

test: build
	$(TEST) -short ./...

# Runs only the tests that the tag adds, since `make test` runs the others.
test-extra: build
	@set -e; for dir in $$(grep -rl --include='*_test.go' '^//go:build.*\bextra\b' . | xargs -r -n1 dirname | sort -u); do \
		tests=$$(grep -l '^//go:build.*\bextra\b' $$dir/*_test.go | xargs sed -n 's/^func \(Test[A-Za-z0-9_]*\).*/\1/p' | paste -sd'|'); \
		$(TEST) -tags extra -run "^($$tests)\$$" $$dir; \
	done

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
