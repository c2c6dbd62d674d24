version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - depguard
    - errorlint
    - gocritic
    - misspell
    - revive
    - unconvert
    - unparam
  settings:
    # The direction of imports; see docs/architecture.md.
    depguard:
      rules:
        mqtt:
          list-mode: lax
          files:
            - "**/internal/mqtt/**"
            - "!$test"
          allow:
            - github.com/heirmq/heirmq/internal/mqtt/
          deny:
            - pkg: github.com/heirmq/heirmq/internal/
              desc: the protocol depends on nothing else
        broker:
          list-mode: lax
          files:
            - "**/internal/broker/**"
            - "!$test"
          deny:
            - pkg: github.com/heirmq/heirmq/internal/cluster
              desc: the core declares an interface for what it needs
            - pkg: github.com/heirmq/heirmq/internal/edge
              desc: the core declares an interface for what it needs
            - pkg: github.com/heirmq/heirmq/internal/operate
              desc: the core declares an interface for what it needs
            - pkg: github.com/heirmq/heirmq/internal/connector
              desc: the core declares an interface for what it needs
            - pkg: github.com/heirmq/heirmq/internal/api
              desc: the core declares an interface for what it needs
            - pkg: github.com/heirmq/heirmq/internal/cli
              desc: the core declares an interface for what it needs
            - pkg: github.com/heirmq/heirmq/internal/config
              desc: the core declares an interface for what it needs
        cluster:
          list-mode: lax
          files:
            - "**/internal/cluster/**"
            - "!$test"
          deny:
            - pkg: github.com/heirmq/heirmq/internal/edge
              desc: it is built on the cluster
            - pkg: github.com/heirmq/heirmq/internal/operate
              desc: it is built on the cluster
            - pkg: github.com/heirmq/heirmq/internal/connector
              desc: it is built on the cluster
            - pkg: github.com/heirmq/heirmq/internal/cli
              desc: it is built on the cluster
        edge:
          list-mode: lax
          files:
            - "**/internal/edge/**"
            - "!$test"
          deny:
            - pkg: github.com/heirmq/heirmq/internal/operate
              desc: it is built on the edges
            - pkg: github.com/heirmq/heirmq/internal/cli
              desc: it is built on the edges
        connector:
          list-mode: lax
          files:
            - "**/internal/connector/**"
            - "!$test"
          deny:
            - pkg: github.com/heirmq/heirmq/internal/operate
              desc: it is built on the connectors
            - pkg: github.com/heirmq/heirmq/internal/cli
              desc: it is built on the connectors
        operate:
          list-mode: lax
          files:
            - "**/internal/operate/**"
            - "!$test"
          deny:
            - pkg: github.com/heirmq/heirmq/internal/cli
              desc: the command is built on the API
        testkit:
          list-mode: lax
          files:
            - "$all"
            - "!**/internal/testkit/**"
            - "!**/bench/bridge.go"
            - "!$test"
          deny:
            - pkg: github.com/heirmq/heirmq/internal/testkit
              desc: it is for tests only
    misspell:
      ignore-rules:
        - mosquitto

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

run:
  allow-serial-runners: true
