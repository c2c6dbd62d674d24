//go:build linux

package main

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"

	"github.com/heirmq/heirmq/bench/internal/load"
)

// maxInventoryRows leaves room for the workers' rows in one batch of edits.
const maxInventoryRows = 1_900_000

// taggedPairs are pairs that only their tags keep apart.
func taggedPairs(count int, pace load.Pace) load.Shape {
	return load.Shape{Name: "tag/", Filter: "$tag/region/bench/tag/#", Groups: count, Publishers: 1, Subscribers: 1, Pace: pace}
}

// writeInventory makes a CSV file that gives each pair a region, and spreads
// more sensors, which never connect, over those regions.
func (t *trial) writeInventory(pairs load.Shape, moreSensors int) (path string, rows int, err error) {
	file := bytes.NewBufferString("client,region,line,model\n")
	addSensor := func(id string, index int) {
		fmt.Fprintf(file, "%s,region-%d,%d,model-%d\n", id, index%pairs.Groups, index%997, index%13)
	}
	for pair := range pairs.Groups {
		addSensor(pairs.PublisherID(pair, 0), pair)
		fmt.Fprintf(file, "%s,region-%d,,\n", pairs.SubscriberID(pair, 0), pair)
	}
	for index := range moreSensors {
		addSensor("sensor-"+strconv.Itoa(index), index)
	}
	path = filepath.Join(t.folder, "inventory.csv")
	return path, 2*pairs.Groups + moreSensors, os.WriteFile(path, file.Bytes(), 0o600)
}

// tagPairs imports an inventory into a broker that has no traffic yet.
func (t *trial) tagPairs(pairs load.Shape, moreSensors int) error {
	path, _, err := t.writeInventory(pairs, moreSensors)
	if err != nil {
		return err
	}
	// The broker may accept MQTT a moment before HTTP.
	if err := t.awaitBroker(t.probeHTTP); err != nil {
		return err
	}
	_, err = t.operate("tags", "import", path)
	return err
}

// operate runs one of heirmq's subcommands against the trial's broker, and returns its output.
func (t *trial) operate(arguments ...string) ([]byte, error) {
	command := exec.CommandContext(t.ctx, t.broker.command[0], append(arguments, "--server", "http://"+t.httpAddress())...)
	var log bytes.Buffer
	command.Env, command.Stderr = plainEnvironment(), &log
	output, err := command.Output()
	if err != nil {
		return nil, fmt.Errorf("heirmq %s: %w: %q", arguments[0], err, log.Bytes()[max(0, log.Len()-logTailBytes):])
	}
	return output, nil
}
