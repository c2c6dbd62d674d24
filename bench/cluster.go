//go:build linux

package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/heirmq/heirmq/bench/internal/process"
	"github.com/heirmq/heirmq/internal/api"
)

// surveyInterval is long, since a node asks all the others for each answer.
const surveyInterval = 50 * time.Millisecond

const maxFounders = 6

var errNotReady = errors.New("the node is not ready")

func clusterBroker(name string, extraFlags []string) broker {
	b := heirmqBroker(name, slices.Concat(withHTTP(), []string{"--cluster", "redis://127.0.0.1:{redis-port}", "--node", "{node}", "--expect-nodes", "{nodes}"}, extraFlags))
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
// the broker's CPUs. It returns once they have their backups.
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
	if err := t.startNodes(); err != nil {
		return err
	}
	return t.awaitBackups()
}

// startNodes starts the founders before it waits for any, since they found the cluster together.
// The rest join one at a time, since many that start at once on one core miss their leases.
func (t *trial) startNodes() error {
	all, err := manyFreePorts(2 * t.nodes)
	if err != nil {
		return err
	}
	t.httpPorts = all[t.nodes:]
	pointAt := func(node int) { t.clients.Ports, t.httpPort = all[node:node+1], t.httpPorts[node] }
	founders, ready := min(t.nodes, maxFounders), 0
	for node := range t.nodes {
		pointAt(node)
		command, err := t.prepareCommand(nodeName(node), t.nodeFolder(node), "{nodes}", strconv.Itoa(founders))
		if err == nil {
			err = t.launch(command)
		}
		if err != nil {
			return err
		}
		for ; node >= founders-1 && ready <= node; ready++ {
			pointAt(ready)
			if err := t.awaitBroker(t.probeReady); err != nil {
				return fmt.Errorf("%s did not join: %w", nodeName(ready), err)
			}
			if err := t.nodeProcess(ready).CheckAlone(); err != nil {
				return err
			}
		}
	}
	t.clients.Ports = all[:t.nodes]
	return nil
}

func nodeName(index int) string { return fmt.Sprint("node-", index+1) }

func (t *trial) nodeFolder(index int) string { return filepath.Join(t.folder, nodeName(index)) }

func (t *trial) redisProcess() *process.Process { return t.processes[0] }

// nodeProcess holds until a node is destroyed.
func (t *trial) nodeProcess(index int) *process.Process { return t.processes[1+index] }

func (t *trial) awaitBackups() error {
	return t.awaitCluster("the backups have not caught up", func(cluster api.Cluster) bool {
		return !slices.ContainsFunc(cluster.Nodes, func(node api.Node) bool {
			return node.Mode == api.ModeGlobal && len(node.Backups) < min(node.BackupsWanted, t.nodes-1)
		})
	})
}

// awaitCluster asks one node until done, for as long as its answers change.
func (t *trial) awaitCluster(failure string, done func(api.Cluster) bool) error {
	var last api.Cluster
	for changed := time.Now(); ; time.Sleep(surveyInterval) {
		if err := errors.Join(t.ctx.Err(), t.processes.Exited()); err != nil {
			return err
		}
		cluster, err := t.survey()
		switch {
		case err != nil || done(cluster):
			return err
		case !reflect.DeepEqual(cluster, last):
			last, changed = cluster, time.Now()
		case time.Since(changed) > t.clients.Patience:
			return fmt.Errorf("%s: %+v", failure, cluster)
		}
	}
}

func (t *trial) survey() (cluster api.Cluster, err error) {
	response, err := t.get("/api/v1/cluster")
	if err != nil {
		return cluster, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return cluster, fmt.Errorf("the API answered %s", response.Status)
	}
	err = json.NewDecoder(response.Body).Decode(&cluster)
	return cluster, err
}

func (t *trial) get(path string) (*http.Response, error) {
	return (&http.Client{Timeout: t.clients.Patience}).Get("http://" + t.httpAddress() + path)
}

func (t *trial) probeReady() error {
	response, err := t.get("/readyz")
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
