package backplane

import (
	"strings"
	"testing"

	"github.com/heirmq/heirmq/internal/testkit/redistest"
)

const usualRights = "~heirmq:* &heirmq:* &orders* +@all -@dangerous "

func TestEachMissingRightIsNamed(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	missing := map[string]string{
		"resetkeys ~other:*":                "~heirmq:*",
		"resetkeys %R~heirmq:*":             "~heirmq:*",
		"resetchannels &orders/*":           "&heirmq:* &orders*",
		"resetchannels &heirmq:* &orders/*": "&orders*",
		"-xtrim -unlink":                    "+unlink +xtrim",
		"-eval":                             "+eval",
		"-publish":                          "+publish",
		"-psubscribe":                       "+psubscribe",
	}
	for _, example := range keyCommands {
		command, _, _ := strings.Cut(example, " ")
		missing["-"+command] = "+" + command
	}
	for rules, want := range missing {
		c := openRented(t, redistest.AddUser(redis.URL(), usualRights+rules, redis))
		c.UseChannels([]string{"orders"})
		expectFailure(t, writeEverywhere(t, c), ErrUnfit, "lacks "+want+";")
	}

	c := openRented(t, redistest.AddUser(redis.URL(), usualRights, redis))
	c.UseChannels([]string{""})
	expectFailure(t, writeEverywhere(t, c), ErrUnfit, "lacks &*;")
}

func TestRightsAreCheckedOnEveryServerOfACluster(t *testing.T) {
	t.Parallel()
	redis := redistest.StartCluster(t)
	url := redistest.AddUser(redis.URL(), usualRights, redis.Primaries...)
	for _, server := range redis.Primaries {
		server.Do("ACL", "SETUSER", "heirmq", "-asking")
		expectFailure(t, writeEverywhere(t, openRented(t, url)), ErrUnfit, server.Address()+" the Redis user lacks +asking;")
		server.Do("ACL", "SETUSER", "heirmq", "+asking")
	}
}

func TestARightThatIsTakenAwayIsNamed(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	c := openRented(t, redistest.AddUser(redis.URL(), "~heirmq:* +@all -@dangerous", redis))
	awaitSuccess(t, func() error { return writeEverywhere(t, c) })
	redis.Do("ACL", "SETUSER", "heirmq", "-pexpire")
	_, err := c.Identify(t.Context())
	expectFailure(t, err, ErrUnfit, "lacks +pexpire;")
}

func TestABatchWithAForbiddenChannelIsPublishedWholeOnceAllowed(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	c, backend := openRented(t, redistest.AddUser(redis.URL(), usualRights, redis)), redis.Subscribe("[on]*")
	batch := []Message{{"orders/1", "first"}, {"news", "second"}}
	expectFailure(t, c.Publish(t.Context(), Run{}, 1, "", batch), ErrUnfit, "the channel news")
	redis.Do("ACL", "SETUSER", "heirmq", "&news")
	awaitSuccess(t, func() error { return c.Publish(t.Context(), Run{}, 1, "", batch) })
	for _, want := range batch {
		if channel, payload := backend.Next(); want != (Message{channel, payload}) {
			t.Errorf("got %q on %s, want %v", payload, channel, want)
		}
	}
}
