//go:build linux

package main

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// clusterNodes is how many nodes the broker "cluster" has.
const clusterNodes = 2

var errNotReady = errors.New("the node is not ready")

func clusterBroker(name string) broker {
	b := heirmqBroker(name, append(withHTTP(), "--cluster", "redis://127.0.0.1:{redis-port}", "--node", "{node}"))
	b.kind = kindCluster
	return b
}

func findRedis() (string, error) {
	path, err := exec.LookPath("redis-server")
	if err != nil {
		return "", errors.New("redis-server is not installed; install it, or leave cluster out of -brokers")
	}
	return path, nil
}

// startCluster runs a Redis that keeps nothing on disk, and the nodes, all on
// the broker's CPUs.
func (t *trial) startCluster() error {
	program, err := findRedis()
	if err != nil {
		return err
	}
	if t.redisPort, _, err = freePorts(); err != nil {
		return err
	}
	redis := exec.Command(program, "--bind", "127.0.0.1", "--port", strconv.Itoa(t.redisPort), "--save", "", "--dir", t.folder, "--loglevel", "warning")
	if err := t.launch(redis); err != nil {
		return err
	}
	if err := t.awaitBroker(func() error { _, err := t.readRedis(); return err }); err != nil {
		return fmt.Errorf("redis-server did not start: %w", err)
	}
	var ports []int
	for node := range clusterNodes {
		name := fmt.Sprint("node-", node+1)
		if err := t.startNode(name, filepath.Join(t.folder, name)); err != nil {
			return err
		}
		if err := t.awaitBroker(t.probeReady); err != nil {
			return fmt.Errorf("%s did not join: %w", name, err)
		}
		ports = append(ports, t.clients.Ports...)
	}
	t.clients.Ports = ports
	return nil
}

func (t *trial) probeReady() error {
	response, err := (&http.Client{Timeout: t.clients.Patience}).Get("http://" + t.httpAddress() + "/readyz")
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return errNotReady
	}
	return nil
}

// redisCounts are totals since Redis started. A command in a script counts, as
// does the script.
type redisCounts struct{ commands, bytesIn uint64 }

// readRedis returns zeros if the trial has no Redis.
func (t *trial) readRedis() (counts redisCounts, err error) {
	if t.redisPort == 0 {
		return counts, nil
	}
	conn, err := net.Dial("tcp4", "127.0.0.1:"+strconv.Itoa(t.redisPort))
	if err != nil {
		return counts, err
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(t.clients.Patience))
	if _, err := fmt.Fprint(conn, "INFO stats\r\nQUIT\r\n"); err != nil {
		return counts, err
	}
	wanted := map[string]*uint64{"total_commands_processed": &counts.commands, "total_net_input_bytes": &counts.bytesIn}
	lines := bufio.NewScanner(conn)
	for lines.Scan() {
		if name, value, _ := strings.Cut(lines.Text(), ":"); wanted[name] != nil {
			if *wanted[name], err = strconv.ParseUint(value, 10, 64); err != nil {
				return counts, fmt.Errorf("read %s from Redis: %w", name, err)
			}
			delete(wanted, name)
		}
	}
	if len(wanted) > 0 {
		return counts, errors.Join(errors.New("the answer to INFO lacks its totals"), lines.Err())
	}
	return counts, nil
}
