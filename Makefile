# The objects in pkg/egress are compared byte for byte, so the compiler is fixed.
export BPF2GO_CC ?= clang-14
export BPF2GO_STRIP ?= llvm-strip-14
export BPF2GO_CFLAGS = -O2 -g -mcpu=v3 -Wall -Wextra -Wno-unused-parameter -Werror -I/usr/include/$(shell uname -m)-linux-gnu

# One setting for all but the race detector, so that each package is compiled once.
export CGO_ENABLED = 0

GOLANGCI_LINT = github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
SRT = @anthropic-ai/sandbox-runtime@0.0.78
GATEWAYS = mcp-proxy@6.11.8 supergateway@4.0.0
TOOLHIVE = github.com/stacklok/toolhive/cmd/thv@v0.47.0

# Go builds as you. Only what needs the kernel runs as root, and it doesn't
# inherit the signals that nohup or a shell's & would have it ignore.
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
AS_ROOT = $(SUDO) env --default-signal "PATH=$(PATH):/usr/sbin:/sbin"
GO_TEST = go test -count=1 -timeout=20m -exec '$(AS_ROOT) PAPD_BIN=$(CURDIR)/$< $(TEST_ENV)'

PACKAGES = ./...
BENCH = .
FUZZ_TIME = 30s

.PHONY: build papd bin/papd-race demo test test-race test-conformance test-vm test-kernels test-systemd fuzz bench lint generate check-generated package clean

build: papd

papd:
	go build -o $@ ./cmd/papd

bin/papd-race:
	CGO_ENABLED=1 go build -race -o $@ ./cmd/papd

demo: papd
	$(SUDO) ./papd demo

test: papd
	test/install $$(cat test/packages.txt)
	$(GO_TEST) $(PACKAGES)

# papd is built with the detector too, and a race in it fails the test that ran it.
# That covers the packages left out, whose own tests would wait a second for each process's exit.
test-race: PACKAGES = $$(go list ./pkg/... | grep -vE '/(sandbox|demo|doctor)$$') ./test/e2e ./test/harness ./test/crash ./test/requests ./test/export ./test/evidence
test-race: bin/papd-race
	test/install $$(cat test/packages.txt)
	CGO_ENABLED=1 $(GO_TEST) -race -short -skip='^TestRealProgram' $(PACKAGES)

test-conformance: papd
	test/install nodejs npm
	test/conformance/install
	$(GO_TEST) -tags conformance ./test/conformance

test-vm: test-kernels test-systemd

test-kernels:
	test/install $$(cat test/vm/packages.txt)
	test/vm/run kernels

test-systemd:
	test/install $$(cat test/vm/packages.txt)
	$(AS_ROOT) test/vm/run systemd

fuzz: papd
	git grep -o '^func Fuzz[A-Za-z]*' | while IFS=' :' read -r file _ target; do \
		$(GO_TEST) -run='^$$' -fuzz="^$$target$$" -fuzztime=$(FUZZ_TIME) "./$$(dirname "$$file")" || exit; \
	done

bench: TEST_ENV = SRT_DIR=$(CURDIR)/.cache/srt
bench: papd
	test/install $$(cat test/bench/packages.txt)
	npm install --silent --prefix .cache/srt $(SRT)
	test/conformance/install $(GATEWAYS)
	GOBIN=$(CURDIR)/.cache/mcp/bin go install $(TOOLHIVE)
	$(GO_TEST) -run='^$$' -bench='$(BENCH)' -benchtime=1x -v ./test/bench

lint:
	go vet -tags guest,conformance ./...
	go vet -tags manual,subverted ./cmd/papd
	go run $(GOLANGCI_LINT) run
	go mod tidy -diff
	cd test/export/collector && go vet . && go run $(GOLANGCI_LINT) run && go mod tidy -diff

generate:
	test/install $(BPF2GO_CC) llvm-14 libbpf-dev linux-libc-dev
	go generate ./pkg/egress

check-generated: generate
	git diff --exit-code --stat -- 'pkg/egress/bpf_*'

package:
	packaging/build.sh

clean:
	rm -rf papd bin dist .cache
