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

# The RDMA tests boot two guests.
GUEST_TESTS  := haul/integration/rdma
GUEST_KERNEL := .tools/guest-kernel
GUEST_NEEDS  := qemu-system-x86 busybox-static cpio kmod iproute2 ibverbs-providers openssh-server openssh-client gcc libc6-dev libibverbs-dev

# The race detector has nothing of haul's to find in ciphers and compressors, and makes them ten times slower.
UNWATCHED  := crypto/internal golang.org/x/crypto github.com/klauspost
RACE_FLAGS  = $(shell go env GOFLAGS) $(UNWATCHED:%=-gcflags=%/...=-race=false)
RACE_ENV    = CGO_ENABLED=1 GOFLAGS='$(RACE_FLAGS)' GORACE=atexit_sleep_ms=0

# Neither these packages nor their tests start a goroutine, so they run without the race detector.
SEQUENTIAL_PACKAGES := haul/fileset/internal/... haul/internal/filter haul/internal/spill
CONCURRENT_PACKAGES  = $(filter-out $(shell go list haul/integration/... $(SEQUENTIAL_PACKAGES)),$(shell go list ./...))

# These tests spend their time on copies of the storage, hundreds of ordinary reruns, or millions of packets. They run without it too.
SIMULATED_TESTS    := ^TestAPowerCut.*BreaksNoPromise$$|^TestSimulated
SIMULATED_PACKAGES := haul/internal/sets/swap haul/internal/shard haul/internal/transport/datagram

# These integration tests run jobs in the test's own process, so they need the race detector there.
IN_PROCESS_TESTS := ^TestRandomTrees|^TestABurst

# These reach check-hardware as text, through the environment, and unexpanded. They count only on make's command line,
# since some shells set HOST to their own node's name.
given = $(if $(filter command,$(origin $(1))),$(value $(1)))
unexport HOST DEVICE DIR
check-hardware: export CHECK_HOST   := $(call given,HOST)
check-hardware: export CHECK_DEVICE := $(call given,DEVICE)
check-hardware: export CHECK_DIR    := $(call given,DIR)
HARDWARE := bin/hardware
# check-code leaves this out, since it would have every package compiled once more.
TRIM_PATHS := -trimpath

# check-code runs all of go vet.
GO_TEST := go test -vet=off -count=1 -timeout 25m

.PHONY: build install dist demo test check check-needs check-code check-from-outside check-from-inside check-integration \
	check-packages check-rdma check-hardware hardware-programs check-slurm guests lint fuzz races chaos bench bench-rdma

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

# One half mostly waits and the other mostly computes, so they run side by side. The burst needs the processors to itself.
check:
	@$(MAKE) --no-print-directory -j 2 check-from-outside check-from-inside
	CGO_ENABLED=0 $(GO_TEST) -run '^TestABurstOfClients' haul/integration

# Emulated guests are slow as it is, so they go ahead of the other half.
check-from-outside: check-needs
	@nice -n -10 $(MAKE) --no-print-directory check-rdma
	@$(MAKE) --no-print-directory check-integration

check-from-inside: check-needs check-code
	@$(MAKE) --no-print-directory check-packages
	$(RACE_ENV) $(GO_TEST) -race -parallel 4 -run '$(IN_PROCESS_TESTS)' haul/integration
	$(RACE_ENV) scripts/races -vet=off -count=3 -run '^TestShardsSplitOneFile$$'

check-integration:
	$(RACE_ENV) go build -race -ldflags=-w -o bin/haul-race ./cmd/haul
	CGO_ENABLED=0 $(GO_TEST) -parallel 8 -skip '$(IN_PROCESS_TESTS)' haul/integration -haul '$(CURDIR)/bin/haul-race'

check-packages:
	CGO_ENABLED=0 $(GO_TEST) $(SEQUENTIAL_PACKAGES)
	CGO_ENABLED=0 $(GO_TEST) -run '^$$' -bench 'HaulsShare/256KiB/clear/rdma' -benchtime 1x haul/perf
	CGO_ENABLED=0 $(GO_TEST) -run '$(SIMULATED_TESTS)' $(SIMULATED_PACKAGES)
	$(RACE_ENV) $(GO_TEST) -race -parallel 4 -skip '$(SIMULATED_TESTS)' $(SIMULATED_PACKAGES)
	$(RACE_ENV) $(GO_TEST) -race -parallel 4 $(filter-out $(SIMULATED_PACKAGES),$(CONCURRENT_PACKAGES))

# The race detector needs a C compiler, and the emulated WAN needs iproute2.
check-needs:
	@scripts/need gcc libc6-dev iproute2 rsync openssh-server openssh-client libibverbs-dev python3-h5py openmpi-bin \
		acl curl jq wget lftp rclone fuse3 xfsprogs btrfs-progs git python3 globus-gridftp-server-progs globus-gass-copy-progs $(GUEST_NEEDS)
	@scripts/ftp-servers .tools/ftp
	@$(MAKE) --no-print-directory guests

check-code: lint
	CGO_ENABLED=0 go vet ./...
	CGO_ENABLED=0 GOOS=linux GOARCH=arm64 go build -o /dev/null ./cmd/haul
	CGO_ENABLED=0 GOOS=darwin GOARCH=arm64 go build -o /dev/null ./cmd/haul
	CGO_ENABLED=0 go build -tags nordma -o /dev/null ./cmd/haul
	@$(MAKE) --no-print-directory hardware-programs TRIM_PATHS=

check-rdma: guests
	CGO_ENABLED=0 $(GO_TEST) $(GUEST_TESTS)

check-hardware: $(if $(call given,HOST),hardware-programs)
	@test -n "$$CHECK_HOST" || { echo 'check-hardware: name the other node, as in `make check-hardware HOST=node2-ib0`' >&2; exit 2; }
	@'$(HARDWARE)/check-hardware' -host "$$CHECK_HOST" -device "$$CHECK_DEVICE" -dir "$$CHECK_DIR"

# Only the report goes to standard output, so these are silent.
hardware-programs:
	@CGO_ENABLED=0 go build $(TRIM_PATHS) -ldflags '-s -X main.version=$(VERSION)' -o '$(HARDWARE)/haul' ./cmd/haul
	@CGO_ENABLED=0 go test -c -vet=off $(TRIM_PATHS) -ldflags -s -o '$(HARDWARE)/transport.test' ./internal/transport
	@CGO_ENABLED=0 go build $(TRIM_PATHS) -ldflags -s -o '$(HARDWARE)/check-hardware' ./perf/hardware

# It runs a Slurm of its own in a network namespace, so it needs root.
check-slurm:
	@scripts/need iproute2 slurm-wlm munge
	CI=1 go test -count=1 -v -run '^TestShardsUnderSrun$$' ./integration -slurm

guests:
	@scripts/need $(GUEST_NEEDS)
	@test -e $(GUEST_KERNEL)/modules/*-rdma_ucm.ko* || scripts/guest-kernel $(GUEST_KERNEL)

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
