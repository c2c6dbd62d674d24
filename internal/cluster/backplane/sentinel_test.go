package backplane

import (
	"errors"
	"strings"
	"testing"

	"github.com/heirmq/heirmq/internal/testkit/redistest"
)

func TestAFailoverIsFollowedWithoutROLEAndPastADeadSentinel(t *testing.T) {
	t.Parallel()
	redis, dead := redistest.StartSentinel(t), redistest.Start(t)
	dead.Kill()
	url := strings.Replace(redis.URL(), "://", "://"+dead.Address()+",", 1)
	redistest.AddUser("", "+sentinel|get-master-addr-by-name", redis.Watcher())
	url += "?sentinel_username=heirmq&sentinel_password=secret"
	c := openRented(t, redistest.AddUser(url, usualRights, redis.Primary, redis.Replica))
	if err := writeEverywhere(t, c); err != nil {
		t.Fatal(err)
	}
	first, err := c.session(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	// The old primary goes on taking writes, so only the sentinel can end the session.
	redis.Failover()
	awaitSuccess(t, func() error {
		if first.ctx.Err() == nil {
			return errors.New("the session with the old primary goes on")
		}
		return c.Inbox(Run{Shard: 99}).Append(t.Context(), []byte("header"), nil)
	})
	if count := redis.Do("EXISTS", c.inboxKey(Run{Shard: 99})); count != "1" {
		t.Error("the write did not reach the new primary")
	}
}

func TestAReplicaThatASentinelNamesIsNotUsed(t *testing.T) {
	t.Parallel()
	redis := redistest.StartSentinel(t)
	url := redistest.AddUser(redis.URL(), usualRights, redis.Primary, redis.Replica)
	host, port, _ := strings.Cut(redis.Replica.Address(), ":")
	redis.Do("REPLICAOF", host, port)
	expectFailure(t, writeEverywhere(t, openRented(t, url)), ErrAway, "which is not a primary")
}
