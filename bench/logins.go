//go:build linux

package main

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/heirmq/heirmq/bench/internal/load"
	"github.com/heirmq/heirmq/internal/access/auth"
)

const (
	usersPassword = "bench"
	// usersRules are patterns, which all users share. That is the cheapest that a file can be.
	usersRules = "pattern readwrite bench/#\npattern readwrite users/%u/#\n"
)

// logins has each client log in as one of -users, chosen by its id.
func logins(t *trial) (figures []figure, err error) {
	if err := t.installUsers(); err != nil {
		return nil, err
	}
	for _, name := range []string{"CPU for a first login", "CPU for a repeated login"} { // which skips the slow hash
		clients := make([]*load.Client, t.idleClients)
		_, cpu, err := t.timed(func() error {
			for i := range clients {
				clients[i] = t.loop.Connect(fmt.Sprint("device-", i), load.Clean)
			}
			return t.loop.Answered()
		})
		if err = cmp.Or(err, t.loop.Leave(clients...)); err != nil {
			return nil, err
		}
		figures = append(figures, figure{name, cpu.Seconds() / float64(len(clients)), unitSeconds})
	}
	traffic, err := t.loop.NewTraffic(load.Shape{Groups: min(t.users, 500), Publishers: 1, Subscribers: 1, Pace: pace(1, 16)})
	if err != nil {
		return nil, err
	}
	used, err := t.warmAndMeter(traffic)
	if err != nil {
		return nil, err
	}
	return t.withPeakMemory(append(figures, figure{"CPU for a delivery", used.secondsPerDelivery(), unitSeconds}))
}

// installUsers starts the broker again, with the users.
func (t *trial) installUsers() error {
	hash, err := auth.HashPassword(usersPassword, nil)
	if err != nil {
		return err
	}
	userOf := func(number int) string { return fmt.Sprint("user-", number) }
	var lines strings.Builder
	for number := range t.users {
		lines.WriteString(userOf(number) + ":" + hash + "\n")
	}
	passwords, acl := filepath.Join(t.folder, "passwords"), filepath.Join(t.folder, "acl")
	if err := cmp.Or(os.WriteFile(passwords, []byte(lines.String()), 0o600), os.WriteFile(acl, []byte(usersRules), 0o600)); err != nil {
		return err
	}
	files := []string{"--password-file", passwords, "--acl-file", acl}
	if !slices.Contains(t.broker.command, "--accounts") {
		t.broker.command = slices.Concat(t.broker.command, files)
	} else if err := t.importUsers(files); err != nil {
		return err
	}
	t.stop()
	t.clients.Password = usersPassword
	t.clients.UserOf = func(id string) string { return userOf(int(crc32.ChecksumIEEE([]byte(id))) % t.users) }
	return t.start()
}

func (t *trial) importUsers(files []string) error {
	if err := t.awaitBroker(t.probeHTTP); err != nil {
		return err
	}
	_, err := t.operate(slices.Concat([]string{"accounts", "import", "--token-file", filepath.Join(t.folder, "data", "admin-token")}, files)...)
	return err
}
