# The race detector needs cgo. Everything else is built without, so that the
# daemon under test is the static binary that ships.
export CGO_ENABLED := 0
export AWS_EC2_METADATA_DISABLED := true

ARGS ?= storm 1000 --cpu-limit=100m
SEEDS ?= 20000
VERSION ?= $(shell git describe --tags --always --dirty)
KO ?= go run github.com/google/ko@v0.19.1

.PHONY: help build dist image demo test unit integration test-image soak load load-localstack bench lint generate

help: ## List the targets.
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "%-16s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build bin/spotdrain and bin/spotdrain-agent.
	go build -o bin/ ./cmd/...

dist: ## Build the release binaries into dist/.
	rm -rf dist
	set -e; for arch in amd64 arm64; do for name in spotdrain spotdrain-agent; do GOOS=linux GOARCH=$$arch go build -trimpath \
		-ldflags "-s -w -X main.version=$(VERSION)" -o dist/$$name-linux-$$arch ./cmd/$$name; done; done

# ko adds one binary to a base, so the agent's image is the base of the daemon's.
# The user is numeric, so that the kubelet can verify runAsNonRoot.
image: ## Build the image with ko and push it as IMAGE:VERSION.
	$(if $(IMAGE),,$(error Set IMAGE to a repository, such as IMAGE=registry.example.com/spotdrain))
	set -e; export KO_DOCKER_REPO=$(IMAGE) VERSION=$(VERSION); \
	base=$$($(KO) build ./cmd/spotdrain-agent --bare --tags=$(VERSION)-agent-only); \
	KO_DEFAULTBASEIMAGE=$$base $(KO) build ./cmd/spotdrain --bare --tags=$(VERSION) \
		--image-user=65532:65532 \
		--image-label=org.opencontainers.image.source=https://github.com/spotdrain/spotdrain \
		--image-label=org.opencontainers.image.version=$(VERSION) $(KO_FLAGS)

demo: bin/demo ## Drain 200 nodes of a local cluster, then keep a nearly full one serving.
	@bin/demo

test: unit integration ## Run the unit and integration tests.

unit: ## Run the unit tests and the simulation, with the race detector.
	CGO_ENABLED=1 go test -race $$(go list ./... | grep -v /simulation)
	CGO_ENABLED=1 go test -race ./pkg/daemon/simulation -run TestSeeds -seeds=30
	go test ./pkg/daemon/simulation
	go test -C hack -count=1 ./...

# The tests mostly wait, so many run at once. Those in faults need the CPU to themselves.
integration: ## Run the binary against a real control plane.
	go test -C test -count=1 -p 2 -parallel 24 -timeout 40m $$(go list -C test ./... | grep -v /faults)
	go test -C test -count=1 -parallel 16 -timeout 40m ./faults

test-image: ## Build the image into a registry on loopback and check it. Compiles ko.
	go test -C hack -count=1 -timeout 30m ./image -build-image

soak: ## Run SEEDS seeds of the simulation.
	go test -count=1 -timeout 0 ./pkg/daemon/simulation -seeds=$(SEEDS)

load: bin/load ## Measure a workload, such as ARGS="budgets 20". ARGS=--help lists them.
	@bin/load $(ARGS)

load-localstack: bin/load ## The same through LocalStack. Needs Docker.
	trap 'docker compose -f test/localstack/compose.yaml down' EXIT INT; \
	docker compose -f test/localstack/compose.yaml up --wait && \
	bin/load $(ARGS) --aws-endpoint=http://127.0.0.1:4566

bench: ## Run the benchmarks.
	go test -run '^$$' -bench . ./...
	go test -C test -p 1 -run '^$$' -bench . -benchtime 5x -timeout 30m ./integration ./faults

lint: ## Check formatting, go.mod, go vet and golangci-lint, in every module.
	set -e; for module in . hack test; do (cd $$module; go mod tidy -diff; go vet ./...; golangci-lint run); done

generate: ## Write the settings page and the dashboards.
	go test ./cmd/spotdrain -update
	go generate -C hack ./dashboards

bin/demo bin/load: FORCE
	go build -C test -o ../$@ ./cmd/$(@F)

FORCE:
