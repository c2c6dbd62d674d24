//go:build linux

package main

import (
	"fmt"
	"slices"
	"strconv"
)

// startPeerCluster starts every node before it waits for any, since one may
// serve nobody until it has a quorum.
func (t *trial) startPeerCluster() error {
	all, err := manyFreePorts(2 * t.nodes)
	if err != nil {
		return err
	}
	ports, links := all[:t.nodes], all[t.nodes:]
	var everyLink []string
	for node, link := range links {
		everyLink = append(everyLink, fmt.Sprintf("{link-port-%d}", node+1), strconv.Itoa(link))
	}
	for node := range t.nodes {
		t.clients.Ports = ports[node : node+1]
		own := []string{"{index}", strconv.Itoa(node + 1), "{link-port}", strconv.Itoa(links[node])}
		command, err := t.prepareCommand(nodeName(node), t.nodeFolder(node), slices.Concat(own, everyLink)...)
		if err == nil {
			err = t.launch(command)
		}
		if err != nil {
			return err
		}
	}
	for node := range t.nodes {
		t.clients.Ports = ports[node : node+1]
		if err := t.awaitBroker(t.probe); err != nil {
			return fmt.Errorf("%s did not start: %w", nodeName(node), err)
		}
		if err := t.processes[node].CheckAlone(); err != nil {
			return err
		}
	}
	t.clients.Ports = ports
	return nil
}
