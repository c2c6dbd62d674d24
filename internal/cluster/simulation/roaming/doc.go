// Package roaming has only tests. They run clusters in one goroutine, on the shipped packages
// directory and routes, with models of Redis, of package peering, and of clients that roam.
// A seed decides everything that happens; see docs/simulation.md.
package roaming
