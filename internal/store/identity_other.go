//go:build !linux

package store

// Identity is empty, since only Linux tells here whether the machine has restarted.
func (*Store) Identity() string { return "" }
