PREFIX   ?= $(if $(filter 0,$(shell id -u)),/usr/local,$(HOME)/.local)
VERSION  ?=
FUZZTIME ?= 30s
BENCH    ?=

LINT_VERSION := v2.15.0
LINT         := .tools/golangci-lint-$(LINT_VERSION)

.PHONY: build install demo check lint fuzz bench

build:
	CGO_ENABLED=0 go build -trimpath -ldflags '-X main.version=$(VERSION)' -o bin/haul ./cmd/haul

install: build
	install -d '$(DESTDIR)$(PREFIX)/bin'
	install -m 755 bin/haul '$(DESTDIR)$(PREFIX)/bin/haul'

demo: build
	@scripts/demo bin/haul

# The race detector needs a C compiler, and the emulated WAN needs iproute2.
check:
	@scripts/need gcc libc6-dev iproute2 rsync
	@$(MAKE) --no-print-directory lint
	go vet ./...
	CGO_ENABLED=0 GOOS=linux GOARCH=arm64 go build -o /dev/null ./cmd/haul
	CGO_ENABLED=0 GOOS=darwin GOARCH=arm64 go build -o /dev/null ./cmd/haul
	CGO_ENABLED=1 go test -race -count=1 -timeout 15m ./...

lint: $(LINT)
	$(LINT) run --allow-parallel-runners

fuzz:
	@scripts/fuzz '$(FUZZTIME)'

bench: build
	@scripts/need iproute2
	go run ./perf/bench -haul bin/haul $(BENCH)

# The version is in the name, so that raising it installs the new one.
$(LINT):
	CGO_ENABLED=0 GOBIN='$(CURDIR)/.tools' go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)
	mv .tools/golangci-lint $@
