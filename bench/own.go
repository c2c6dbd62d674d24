//go:build linux

package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"slices"
	"strings"
)

// applyOwnFlags comes after the other flags, which say all that a broker's own leave unsaid.
func (p *plan) applyOwnFlags(own map[string][]string) error {
	for name, arguments := range own {
		index := indexOfBroker(p.brokers, name)
		if index < 0 {
			return fmt.Errorf("-own names %q, which is not one of the brokers", name)
		}
		if err := p.brokers[index].parseOwn(p.settings, arguments); err != nil {
			return fmt.Errorf("-own %s: %w", name, err)
		}
	}
	return nil
}

func (b *broker) parseOwn(common settings, arguments []string) error {
	flags := flag.NewFlagSet(b.name, flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	b.settings = new(settings)
	b.settings.defineSizes(flags)
	*b.settings = common // Defining them has set their defaults.
	flags.StringVar(&b.heirmqPath, "heirmq", "", "")
	flags.Func("without", "", b.dropFlag)
	switch err := flags.Parse(arguments); {
	case errors.Is(err, flag.ErrHelp):
		return errors.New("-help goes outside it")
	case err != nil:
		return err
	case flags.NArg() > 0:
		return fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case b.heirmqPath != "" && b.kind != kindHeirMQ && b.kind != kindCluster:
		return errors.New("-heirmq is given, and the broker is not HeirMQ")
	}
	return nil
}

// dropFlag takes a flag out of the command, with its value if it has one.
func (b *broker) dropFlag(name string) error {
	at := slices.Index(b.command, name)
	if at < 1 || !strings.HasPrefix(name, "-") {
		return errors.New("the broker's command has no such flag")
	}
	if name == "--listen" {
		return errors.New("the clients need it")
	}
	end := at + 1
	if end < len(b.command) && !strings.HasPrefix(b.command[end], "-") {
		end++
	}
	b.command = slices.Delete(b.command, at, end)
	return nil
}

func (p *plan) settingsOf(b broker) settings {
	if b.settings == nil {
		return p.settings
	}
	own := *b.settings
	own.dir, own.centres = p.dir, p.centres // These are known only after the flags are read.
	return own
}
