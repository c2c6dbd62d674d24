GOLANGCI_LINT_VERSION := v2.12.2
GOLANGCI_LINT ?= bin/golangci-lint-$(GOLANGCI_LINT_VERSION)/golangci-lint
CROSS_TARGETS := darwin/arm64 windows/amd64 linux/arm64
DIST_TARGETS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64
FUZZTIME ?= 10s
# The compiler is quicker if it collects its garbage less often. The tests keep the default.
QUICKLY := -toolexec 'env GOGC=400'
GO_TEST := go test $(QUICKLY) -vet=off -timeout 30m
# The slowest comes first, so that the others run beside it.
RACED := ./internal/cluster . ./internal/access/auth ./internal/cli
SIMULATED := ./internal/cluster/simulation/...
UNDER_LOAD := ^TestCluster(Faults|Crowd|ClientsHop|RollingRestart|RestartedByReadiness|ArchiveBreaksOff|ArchiveKeepsADrainedNode|ArchiveUnderTraffic|MergesLongQueues)|^TestWebMessagesArriveOnce|^TestBridgeFaults

# Debian puts the Mosquitto broker in /usr/sbin, which only root has on its PATH.
export PATH := $(PATH):/usr/sbin

.PHONY: build dist test compile suites checks raced simulation programs vet typecheck cross lint bench fuzz

build:
	CGO_ENABLED=0 go build -trimpath $(if $(VERSION),-ldflags '-X github.com/heirmq/heirmq/internal/cli.version=$(VERSION)') -o bin/ ./cmd/heirmq

# HEIRMQ_TEST_STRICT makes a test fail, not skip, when a program is missing. With cgo on,
# Pebble would compile a zstd in C, which is slow and not what we ship.
# Most tests wait more than they work, so the checks run beside them. They are nice, since
# a node that is starved of CPU time loses its lease.
test: export HEIRMQ_TEST_STRICT := 1
test: export GOFLAGS := $(shell go env GOFLAGS) -tags=pebblegozstd -gcflags=all=-dwarf=false
test:
	@$(MAKE) --no-print-directory -j2 programs compile
	@$(MAKE) --no-print-directory -j2 --keep-going suites checks

compile:
	go build $(QUICKLY) ./...

# The race detector is for the packages whose tests are about goroutines. It would make
# the models, the browser and the tests under load ten times slower.
# Making and syncing the files of a thousand brokers on a disk takes a third of their CPU time.
suites:
	$(GO_TEST) -run '$(UNDER_LOAD)' ./e2e
	scripts/with-tmpfs $(GO_TEST) -parallel 6 -run '^TestSpread$$' ./e2e
	$(GO_TEST) $(filter-out $(shell go list $(RACED) $(SIMULATED) ./e2e),$(shell go list ./...))
	CGO_ENABLED=1 $(GO_TEST) -race $(RACED)
	CGO_ENABLED=1 $(GO_TEST) -race -parallel 4 -skip '^TestSpread$$|$(UNDER_LOAD)' ./e2e

# These need only CPU time, and no clock.
checks:
	@MAKEFLAGS=k GOGC=400 nice -n 19 $(MAKE) --no-print-directory raced vet lint typecheck simulation

# This compiles what the last suites need, while the first ones wait.
raced:
	CGO_ENABLED=1 go list -race -export -deps -test $(RACED) ./e2e >/dev/null

simulation:
	$(GO_TEST) $(SIMULATED)

programs:
	@scripts/install-test-programs

vet:
	go vet ./...

typecheck:
	go run ./scripts/typecheck ./cmd/heirmq $(CROSS_TARGETS)

cross:
	@for target in $(CROSS_TARGETS); do \
		echo "build for $$target"; \
		CGO_ENABLED=0 GOOS=$${target%/*} GOARCH=$${target#*/} \
			go build -trimpath -o bin/$${target%/*}-$${target#*/}/ ./cmd/heirmq || exit; \
	done

dist:
	@scripts/dist $(DIST_TARGETS)

lint: $(GOLANGCI_LINT)
	$(GOLANGCI_LINT) run

$(GOLANGCI_LINT):
	GOBIN='$(abspath $(@D))' go install -ldflags '-s -w' github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION) \
		|| { echo 'golangci-lint $(GOLANGCI_LINT_VERSION) is missing; install it, then pass GOLANGCI_LINT=/path/to/it to make' >&2; exit 1; }

bench:
	go run ./bench $(ARGS)

fuzz:
	@scripts/fuzz $(FUZZTIME)
