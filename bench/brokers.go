//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/mattn/go-shellwords"
)

// Zero lifts a limit. Started as root, Mosquitto would change to another user,
// and then outlive a killed benchmark; anyone else ignores the "user" line.
const mosquittoConfig = `listener {port} 127.0.0.1
allow_anonymous true
user root
max_inflight_messages 0
max_queued_messages 0
max_queued_bytes 0
connection_messages false
`

const heirmqListener = "mqtt://127.0.0.1:{port}"

type brokerKind int

const (
	kindPeer brokerKind = iota
	kindPeerCluster
	kindHeirMQ
	kindCluster
	kindMosquitto
)

// broker says how to start one column of the table. Its command and config may
// hold placeholders, such as {port}.
type broker struct {
	name    string
	kind    brokerKind
	command []string
	config  string
	// From its -own flags: its binary, and its settings if they are not the plan's.
	heirmqPath string
	settings   *settings
}

func heirmqBroker(name string, extraFlags []string) broker {
	command := []string{"heirmq", "serve", "--listen", heirmqListener, "--http", "off", "--data", "{dir}"}
	return broker{name: name, kind: kindHeirMQ, command: append(command, extraFlags...)}
}

func mosquittoBroker() broker {
	return broker{name: "mosquitto", kind: kindMosquitto, command: []string{"mosquitto", "-c", "{config}"}, config: mosquittoConfig}
}

// brokerFlags collects the flags that name brokers.
type brokerFlags struct {
	builtIn string
	added   []broker
	configs map[string]string
	own     map[string][]string
}

func (b *brokerFlags) define(flags *flag.FlagSet) {
	b.configs, b.own = map[string]string{}, map[string][]string{}
	flags.StringVar(&b.builtIn, "brokers", "heirmq,mosquitto", "comma-separated `names` of built-in brokers: heirmq, cluster and mosquitto; may be empty")
	namedVar(flags, "heirmq-with", "`name=flags`: heirmq once more, with extra flags", func(name, text string) error {
		words, err := splitWords(text)
		b.added = append(b.added, heirmqBroker(name, words))
		return err
	})
	namedVar(flags, "cluster-with", "`name=flags`: a cluster once more, with extra flags for each node", func(name, text string) error {
		words, err := splitWords(text)
		b.added = append(b.added, clusterBroker(name, words))
		return err
	})
	namedVar(flags, "own", "`name=flags`: for that broker alone, sizes such as -nodes, a -heirmq binary, and -without a flag that it lacks", func(name, text string) error {
		words, err := splitWords(text)
		b.own[name] = append(b.own[name], words...)
		return err
	})
	namedVar(flags, "peer", "`name=command`: another broker; {port}, {dir}, {config}, {cert} and {key} are filled in", func(name, text string) error {
		words, err := splitWords(text)
		b.added = append(b.added, broker{name: name, command: words})
		return err
	})
	namedVar(flags, "peer-cluster", "`name=command`: a -peer that is run -nodes times; also {node}, {index}, {link-port} and {link-port-1}, {link-port-2}...", func(name, text string) error {
		words, err := splitWords(text)
		b.added = append(b.added, broker{name: name, kind: kindPeerCluster, command: words})
		return err
	})
	namedVar(flags, "peer-config", "`name=file`: the template of that broker's {config}", func(name, path string) error {
		template, err := os.ReadFile(path)
		b.configs[name] = string(template)
		return err
	})
}

// namedVar defines a repeatable flag of the form name=value. A name is kept
// plain because it heads a Markdown column.
func namedVar(flags *flag.FlagSet, flagName, usage string, set func(name, value string) error) {
	form := regexp.MustCompile(`(?s)^\s*([\pL\pN][\pL\pM\pN._-]{0,39})\s*=(.*)$`)
	flags.Func(flagName, usage+" (repeatable)", func(text string) error {
		match := form.FindStringSubmatch(text)
		if match == nil {
			return errors.New("want name=value, with a name of up to 40 letters, digits, dots, dashes and underscores")
		}
		return set(match[1], strings.TrimSpace(match[2]))
	})
}

func splitWords(text string) ([]string, error) {
	parser := shellwords.NewParser()
	words, err := parser.Parse(text)
	if err == nil && parser.Position >= 0 {
		return nil, errors.New("no shell runs this, so ; & | < and > must be quoted")
	}
	return words, err
}

func (b *brokerFlags) resolve() ([]broker, error) {
	var brokers []broker
	for _, name := range splitList(b.builtIn) {
		switch name {
		case "heirmq":
			brokers = append(brokers, heirmqBroker(name, nil))
		case "cluster":
			brokers = append(brokers, clusterBroker(name, nil))
		case "mosquitto":
			brokers = append(brokers, mosquittoBroker())
		default:
			return nil, fmt.Errorf("-brokers takes heirmq, cluster and mosquitto; add %q with -peer alone", name)
		}
	}
	brokers = append(brokers, b.added...)
	if len(brokers) == 0 {
		return nil, errors.New("no broker to measure")
	}
	for name, template := range b.configs {
		index := indexOfBroker(brokers, name)
		if index < 0 {
			return nil, fmt.Errorf("-peer-config names %q, which is not one of the brokers", name)
		}
		brokers[index].config = template
	}
	for index, broker := range brokers {
		if indexOfBroker(brokers, broker.name) != index {
			return nil, fmt.Errorf("two brokers are named %q", broker.name)
		}
		if err := broker.checkPlaceholders(); err != nil {
			return nil, fmt.Errorf("broker %s: %w", broker.name, err)
		}
	}
	return brokers, nil
}

func (b broker) checkPlaceholders() error {
	command := strings.Join(b.command, " ")
	switch {
	case command == "":
		return errors.New("its command is empty")
	case strings.Contains(command, "{config}") != (b.config != ""):
		return errors.New("{config} in the command and a -peer-config file go together")
	case strings.ContainsRune(b.config, 0):
		return errors.New("its -peer-config file looks like UTF-16; save it as UTF-8")
	case !strings.Contains(command+b.config, "{port}"):
		return errors.New("neither its command nor its config has {port}")
	}
	return nil
}

func indexOfBroker(brokers []broker, name string) int {
	return slices.IndexFunc(brokers, func(b broker) bool { return b.name == name })
}

// findPrograms gives each command a real program, so that a missing one is
// reported before anything is measured.
func (p *plan) findPrograms(ctx context.Context) (err error) {
	for _, broker := range p.brokers {
		program := &broker.command[0]
		if broker.kind == kindCluster {
			if _, err := findRedis(); err != nil {
				return err
			}
		}
		switch broker.kind {
		case kindHeirMQ, kindCluster:
			if p.heirmqPath == "" && broker.heirmqPath == "" {
				if p.heirmqPath, err = buildHeirMQ(ctx, p.dir); err != nil {
					return err
				}
			}
			*program, err = exec.LookPath(cmp.Or(broker.heirmqPath, p.heirmqPath))
		case kindMosquitto:
			*program, err = findMosquitto()
		case kindPeer, kindPeerCluster:
			*program, err = exec.LookPath(*program)
		}
		if err != nil {
			return fmt.Errorf("broker %s: %w", broker.name, err)
		}
	}
	return nil
}

func buildHeirMQ(ctx context.Context, dir string) (string, error) {
	path, err := build(ctx, dir, "cmd/heirmq")
	if err != nil {
		return "", fmt.Errorf("-heirmq names no binary, and %w", err)
	}
	return path, nil
}

// build puts one of this module's programs in a folder.
func build(ctx context.Context, dir, program string) (string, error) {
	path := filepath.Join(dir, filepath.Base(program))
	command := exec.CommandContext(ctx, "go", "build", "-o", path, "github.com/heirmq/heirmq/"+program)
	if output, err := command.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%s cannot be built: %w\n%s", program, err, output)
	}
	return filepath.Abs(path)
}

// findMosquitto also looks where Debian puts it, which is outside a user's PATH.
func findMosquitto() (string, error) {
	for _, name := range []string{"mosquitto", "/usr/sbin/mosquitto"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", errors.New("mosquitto is not installed; install it, or leave it out of -brokers")
}
