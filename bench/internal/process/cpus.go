//go:build linux

package process

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// maxCPUs is the size of the kernel's default CPU set.
const maxCPUs = 1024

// CPUs is a set of processor numbers. It is a flag.Value in the form "0,2-3".
type CPUs []int

// AllowedCPUs returns the processors that the calling thread may run on.
func AllowedCPUs() (CPUs, error) {
	var set unix.CPUSet
	if err := unix.SchedGetaffinity(0, &set); err != nil {
		return nil, fmt.Errorf("read CPU affinity: %w", err)
	}
	var cpus CPUs
	for cpu := range maxCPUs {
		if set.IsSet(cpu) {
			cpus = append(cpus, cpu)
		}
	}
	return cpus, nil
}

// Set replaces the set with the one that text lists.
func (c *CPUs) Set(text string) error {
	var cpus CPUs
	for part := range strings.SplitSeq(text, ",") {
		firstText, lastText, isRange := strings.Cut(strings.TrimSpace(part), "-")
		if !isRange {
			lastText = firstText
		}
		first, firstErr := strconv.Atoi(firstText)
		last, lastErr := strconv.Atoi(lastText)
		if firstErr != nil || lastErr != nil || first > last || last >= maxCPUs {
			return fmt.Errorf("want CPU numbers below %d, such as 0 or 0,2-3", maxCPUs)
		}
		for cpu := first; cpu <= last; cpu++ {
			cpus = append(cpus, cpu)
		}
	}
	slices.Sort(cpus)
	*c = slices.Compact(cpus)
	return nil
}

func (c CPUs) String() string {
	numbers := make([]string, len(c))
	for index, cpu := range c {
		numbers[index] = strconv.Itoa(cpu)
	}
	return strings.Join(numbers, ",")
}

// PinSelf moves every thread of this process to the set. Later threads inherit it.
func (c CPUs) PinSelf() error {
	threads, err := os.ReadDir("/proc/self/task")
	if err != nil {
		return err
	}
	for _, thread := range threads {
		id, err := strconv.Atoi(thread.Name())
		if err != nil {
			return err
		}
		if err := c.pinThread(id); err != nil && !errors.Is(err, unix.ESRCH) {
			return err
		}
	}
	return nil
}

// pinThread takes 0 for the calling thread.
func (c CPUs) pinThread(id int) error {
	var set unix.CPUSet
	for _, cpu := range c {
		set.Set(cpu)
	}
	if err := unix.SchedSetaffinity(id, &set); err != nil {
		return fmt.Errorf("pin to CPUs %v: %w", c, err)
	}
	return nil
}
