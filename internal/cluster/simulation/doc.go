// Package simulation has only tests. They run whole clusters in one goroutine, on the shipped
// packages control, controller and replication, with models of Redis, disks, clocks, brokers
// and operators. A seed decides everything that happens; see docs/simulation.md.
package simulation
