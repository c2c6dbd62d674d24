//go:build linux

package main

import (
	"flag"
	"io"
	"slices"
	"strings"
	"testing"
)

func TestBadFlagsNameTheCause(t *testing.T) {
	for want, arguments := range map[string][]string{
		"no scenario is named": {"-scenarios", "stream,steam"},
		"from 12 to 262144":    {"-payload", "4"},
		"3.1.1 or 5":           {"-protocol", "4"},
		"tcp, tls or ws":       {"-transport", "quic"},
		"-duration must":       {"-duration", "0s"},
		"needs -username":      {"-password", "secret"},
		"-baseline":            {"-baseline", "nobody"},
		"must differ":          {"-broker-cpus", "0", "-load-cpus", "0"},
		"no broker":            {"-brokers", ""},
		"two brokers":          {"-heirmq-with", "heirmq=--durability async"},
		"want name=value":      {"-peer", "a|b=broker {port}"},
		"has {port}":           {"-peer", "other=broker"},
		"go together":          {"-peer", "other=broker -c {config}"},
		"no shell":             {"-peer", "other=broker {port} > log"},
		"-own names":           {"-own", "nobody=-nodes 3"},
		"not defined: -rounds": {"-own", "heirmq=-rounds 3"},
		"has no such flag":     {"-own", "heirmq=-without --expect-nodes"},
		"is not HeirMQ":        {"-own", "mosquitto=-heirmq old"},
		"unexpected argument":  {"stream"},
	} {
		if _, err := parsePlan(arguments, io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want it to say %q", arguments, err, want)
		}
	}
}

func TestHeirMQCanBeListedTwice(t *testing.T) {
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	var list brokerFlags
	list.define(flags)
	if err := flags.Parse([]string{"-brokers", "heirmq", "-heirmq-with", `guarded=--acl-file "my rules"`}); err != nil {
		t.Fatal(err)
	}
	brokers, err := list.resolve()
	if err != nil || len(brokers) != 2 {
		t.Fatalf("got %v, %v", brokers, err)
	}
	if want := slices.Concat(brokers[0].command, []string{"--acl-file", "my rules"}); !slices.Equal(brokers[1].command, want) {
		t.Errorf("got %q, want %q", brokers[1].command, want)
	}
}

func TestOwnFlagsChangeOneBroker(t *testing.T) {
	plan, err := parsePlan([]string{
		"-brokers", "cluster", "-cluster-with", "old=", "-own", "old=-nodes 6 -heirmq old -without --expect-nodes", "-nodes", "3", "-connecting", "20",
	}, io.Discard)
	if err != nil && strings.Contains(err.Error(), "a CPU to itself") {
		t.Skip(err)
	} else if err != nil {
		t.Fatal(err)
	}
	usual, old := plan.brokers[0], plan.brokers[1]
	if got := plan.settingsOf(usual); got.nodes != 3 || usual.heirmqPath != "" {
		t.Errorf("the other broker has %d nodes and the binary %q", got.nodes, usual.heirmqPath)
	}
	if got := plan.settingsOf(old); got.nodes != 6 || got.connecting != 20 || old.heirmqPath != "old" {
		t.Errorf("got %d nodes, %d connecting and the binary %q", got.nodes, got.connecting, old.heirmqPath)
	}
	if got := slices.Concat(old.command, []string{"--expect-nodes", "{nodes}"}); !slices.Equal(got, usual.command) {
		t.Errorf("the command is %q", old.command)
	}
}
