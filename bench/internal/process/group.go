//go:build linux

package process

import (
	"errors"
	"time"
)

// A Group is the programs that together make one broker. Its figures are sums.
type Group []*Process

// Kill ends them all.
func (g Group) Kill() {
	for _, p := range g {
		p.Kill()
	}
}

// Exited returns nil while they all run.
func (g Group) Exited() (err error) {
	for _, p := range g {
		err = errors.Join(err, p.Exited())
	}
	return err
}

// CPUTime adds up [Process.CPUTime].
func (g Group) CPUTime() (time.Duration, error) { return sum(g, (*Process).CPUTime) }

// ResidentKiB adds up [Process.ResidentKiB].
func (g Group) ResidentKiB() (int, error) { return sum(g, (*Process).ResidentKiB) }

// PeakResidentKiB adds up [Process.PeakResidentKiB].
func (g Group) PeakResidentKiB() (int, error) { return sum(g, (*Process).PeakResidentKiB) }

func sum[T int | time.Duration](g Group, read func(*Process) (T, error)) (total T, err error) {
	for _, p := range g {
		part, err := read(p)
		if err != nil {
			return 0, err
		}
		total += part
	}
	return total, nil
}
