package config

import (
	"slices"
	"strings"
	"testing"
)

func TestMinCopiesMustBeAttainable(t *testing.T) {
	for flags, want := range map[string]string{
		"--min-copies=1":                                         "",
		"--min-copies=2":                                         "min-copies above 1 needs cluster",
		"--cluster=redis://a --min-copies=3":                     "",
		"--cluster=redis://a --min-copies=4":                     "needs backups 3 or more",
		"--cluster=redis://a --min-copies=9 --backups=8":         "",
		"--cluster=redis://a --min-copies=10 --backups=8":        "--min-copies: ",
		"--cluster=redis://a --min-copies=2 --backup-mode=local": "backup-mode global",
		"--cluster=redis://a --min-copies=2 --durability=memory": "other than memory",
	} {
		c, err := loaderWith(t, strings.Fields(flags)...).Load(nil)
		if err == nil {
			err = c.Validate()
		}
		if want != "" {
			wantError(t, err, want)
		} else if err != nil {
			t.Errorf("%s: %v", flags, err)
		}
	}
}

func TestExpectNodesWithoutAClusterIsDoubted(t *testing.T) {
	if doubts := mustLoad(t, nil, "--expect-nodes=3").Doubts(); !slices.Equal(doubts, []string{"expect-nodes does nothing without cluster"}) {
		t.Errorf("got %q", doubts)
	}
}

func TestListenOff(t *testing.T) {
	for _, c := range []Config{
		mustLoad(t, nil, "--listen=off"), mustLoad(t, []string{"HEIRMQ_LISTEN=off"}), mustLoad(t, nil, "--config", save(t, `listen = "off"`)),
	} {
		if err := c.Validate(); err != nil || len(c.Listeners()) > 0 || len(c.Doubts()) > 0 {
			t.Errorf("listeners %q, doubts %q, %v", c.Listeners(), c.Doubts(), err)
		}
	}
	_, err := loaderWith(t, "--listen=off", "--listen=mqtt://localhost").Load(nil)
	wantError(t, err, "--listen: ")
}

func TestNodeOnlyVotesIfItTakesNoClientsAndNoCopies(t *testing.T) {
	for flags, want := range map[string]bool{
		"--cluster=redis://a --listen=off --backup-capacity=0": true,
		"--cluster=redis://a --listen=off":                     false,
		"--cluster=redis://a --backup-capacity=0":              false,
		"--listen=off --backup-capacity=0":                     false,
	} {
		if c := mustLoad(t, nil, strings.Fields(flags)...); c.VoteOnly() != want {
			t.Errorf("%s: want %t", flags, want)
		}
	}
	// An embedded broker with no listeners has clients within its process.
	c := Default()
	if c.Cluster, c.Listen, c.BackupCapacity = "redis://a", nil, 0; c.VoteOnly() {
		t.Error("an embedded broker only votes")
	}
}
