PREFIX   ?= $(if $(filter 0,$(shell id -u)),/usr/local,$(HOME)/.local)
VERSION  ?=
FUZZTIME ?= 30s
BENCH    ?=
ROUNDS   ?= 1000
SEED     ?= 1
TARGETS  ?= linux-amd64 linux-arm64 linux-amd64-static linux-arm64-static darwin-arm64

LINT_VERSION := 2.12.2
LINT         := .tools/golangci-lint-$(LINT_VERSION)
NFPM_VERSION := v2.46.3
NFPM         := .tools/nfpm-$(NFPM_VERSION)

# The longest package goes first, and its tests wait more than they compute.
HOST_TESTS = haul/integration $$(go list ./... | grep -v '^haul/integration')

# The RDMA tests boot two guests, which need the processors to themselves.
GUEST_TESTS  := haul/integration/rdma
GUEST_KERNEL := .tools/guest-kernel
GUEST_NEEDS  := qemu-system-x86 busybox-static cpio kmod iproute2 ibverbs-providers

# The race detector has nothing of haul's to find in ciphers and compressors, and makes them ten times slower.
UNWATCHED  := crypto/internal golang.org/x/crypto github.com/klauspost
RACE_FLAGS  = $(shell go env GOFLAGS) $(UNWATCHED:%=-gcflags=%/...=-race=false)

.PHONY: build install dist demo test check check-needs check-code check-rdma check-slurm guests lint fuzz races chaos bench bench-rdma

build:
	CGO_ENABLED=0 go build -trimpath -ldflags '-X main.version=$(VERSION)' -o bin/haul ./cmd/haul

install: build
	install -d '$(DESTDIR)$(PREFIX)/bin'
	install -m 755 bin/haul '$(DESTDIR)$(PREFIX)/bin/haul'
	@case ":$$PATH:" in *':$(PREFIX)/bin:'*) ;; *) echo 'To run haul by its name: export PATH="$(PREFIX)/bin:$$PATH"' ;; esac

dist: $(NFPM)
	@scripts/need file
	scripts/dist $(NFPM) '$(VERSION)' $(TARGETS)

demo: build
	@scripts/demo bin/haul

# -short leaves out every test that needs root or another program, also where those are at hand.
test:
	CGO_ENABLED=0 go test -short -vet=off -count=1 -parallel 8 $(HOST_TESTS)

check:
	@$(MAKE) --no-print-directory -j 2 check-needs check-code
	CGO_ENABLED=1 GOFLAGS='$(RACE_FLAGS)' go test -race -count=1 -timeout 25m -parallel 4 $(HOST_TESTS)
	GOFLAGS='$(RACE_FLAGS)' scripts/races -count=3 -run '^TestShardsSplitOneFile$$'
	CGO_ENABLED=0 go test -count=1 -run '^TestABurstOfClients' haul/integration
	@$(MAKE) --no-print-directory check-rdma

# The race detector needs a C compiler, and the emulated WAN needs iproute2.
check-needs:
	@scripts/need gcc libc6-dev iproute2 rsync openssh-server openssh-client libibverbs-dev python3-h5py openmpi-bin \
		curl wget lftp rclone fuse3 git python3 globus-gridftp-server-progs globus-gass-copy-progs $(GUEST_NEEDS)
	@scripts/ftp-servers .tools/ftp
	@$(MAKE) --no-print-directory guests

check-code: lint
	CGO_ENABLED=0 go vet ./...
	CGO_ENABLED=0 GOOS=linux GOARCH=arm64 go build -o /dev/null ./cmd/haul
	CGO_ENABLED=0 GOOS=darwin GOARCH=arm64 go build -o /dev/null ./cmd/haul
	CGO_ENABLED=0 go build -tags nordma -o /dev/null ./cmd/haul

check-rdma: guests
	CGO_ENABLED=0 go test -count=1 -timeout 25m $(GUEST_TESTS)

# It runs a Slurm of its own in a network namespace, so it needs root.
check-slurm:
	@scripts/need iproute2 slurm-wlm munge
	CI=1 go test -count=1 -v -run '^TestShardsUnderSrun$$' ./integration -slurm

guests:
	@scripts/need $(GUEST_NEEDS)
	@test -e $(GUEST_KERNEL)/vmlinuz || scripts/guest-kernel $(GUEST_KERNEL)

lint: $(LINT)
	CGO_ENABLED=0 $(LINT) run --allow-parallel-runners

fuzz:
	@scripts/fuzz '$(FUZZTIME)'

races: check-needs
	GOFLAGS='$(RACE_FLAGS)' scripts/races -timeout 30m

# It mounts file systems, so it needs root. CI=1 makes it fail without, not skip.
chaos:
	CI=1 go test -count=1 -timeout 0 -parallel 4 -run '^TestChaos$$' ./integration -chaos-rounds $(ROUNDS) -chaos-seed $(SEED)

bench: build
	@scripts/need iproute2
	go run ./perf/bench -haul bin/haul $(or $(BENCH),-chart docs/performance.svg)

bench-rdma: guests
	go test -run '^$$' -bench . -benchtime 1x -timeout 60m $(GUEST_TESTS)

# The version is in the name, so that raising it installs the new one. conda-forge's build saves minutes of compiling.
$(LINT):
	if command -v micromamba >/dev/null && micromamba create -qy -p '$(CURDIR)/$@.env' --override-channels -c conda-forge golangci-lint=$(LINT_VERSION); then \
		mv $@.env/bin/golangci-lint .tools/ && rm -rf $@.env; \
	else \
		CGO_ENABLED=0 GOBIN='$(CURDIR)/.tools' go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(LINT_VERSION); \
	fi
	mv .tools/golangci-lint $@

$(NFPM):
	CGO_ENABLED=0 GOBIN='$(CURDIR)/.tools' go install github.com/goreleaser/nfpm/v2/cmd/nfpm@$(NFPM_VERSION)
	mv .tools/nfpm $@
