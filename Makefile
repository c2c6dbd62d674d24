GOLANGCI_LINT_VERSION := v2.12.2
GOLANGCI_LINT ?= bin/golangci-lint-$(GOLANGCI_LINT_VERSION)/golangci-lint
CROSS_TARGETS := darwin/arm64 windows/amd64 linux/arm64
DIST_TARGETS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64
FUZZTIME ?= 10s
UNDER_LOAD := ^TestCluster(Faults|Crowd|ClientsHop|RollingRestart)|^TestWebMessagesArriveOnce

# Debian puts the Mosquitto broker in /usr/sbin, which only root has on its PATH.
export PATH := $(PATH):/usr/sbin

# Each step already uses every core, and the tests need what comes before them.
.NOTPARALLEL:
.PHONY: build dist test programs vet typecheck cross lint bench fuzz

build:
	CGO_ENABLED=0 go build -trimpath $(if $(VERSION),-ldflags '-X github.com/heirmq/heirmq/internal/cli.version=$(VERSION)') -o bin/ ./cmd/heirmq

# HEIRMQ_TEST_STRICT makes a test fail, not skip, when a program is missing.
# The tests that put brokers under load take too long with the race detector, and the
# browser's need none. The end-to-end tests run after the other packages, since a node
# that is starved of CPU time loses its lease.
# With cgo on, Pebble would compile a zstd in C, which is slow and not what we ship.
test: export HEIRMQ_TEST_STRICT := 1
test: export GOFLAGS := $(shell go env GOFLAGS) -tags=pebblegozstd
test: programs vet typecheck lint
	CGO_ENABLED=1 go test -vet=off -timeout 30m -race $$(go list ./... | grep -v -e /internal/dashboard$$ -e /e2e$$)
	CGO_ENABLED=1 go test -vet=off -timeout 30m -race -skip '^TestSpread$$|$(UNDER_LOAD)' ./e2e
	go test -vet=off -timeout 30m -run '$(UNDER_LOAD)' ./e2e
	go test -vet=off -timeout 30m -run '^TestSpread$$' ./e2e
	go test -vet=off -timeout 30m ./internal/dashboard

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
