package backplane

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/valkey-io/valkey-go"
)

// namespace starts every key, and every channel of the cluster's own.
const namespace = "heirmq:"

// keyCommands has an example of each command that is used on keys, directly or in a
// script. The ACL line in docs/cluster.md must allow them all.
var keyCommands = []string{
	"evalsha 0 1 KEY", "time",
	"get KEY", "set KEY v", "unlink KEY", "pexpire KEY 1",
	"hset KEY f v", "hsetnx KEY f v", "hget KEY f", "hmget KEY f", "hgetall KEY", "hscan KEY 0", "hdel KEY f",
	"xadd KEY * f v", "xread streams KEY 0", "xtrim KEY minid 0",
}

// slotCommands are those with which the library finds its way in a Redis Cluster.
var slotCommands = []string{"cluster slots", "cluster shards", "asking"}

// rightsScript returns the positions, from 0, of the commands that the user may not run. It
// runs none of them. ARGV has each command's length and then its words. A command that the
// server does not know is left to fail when it is used.
const rightsScript = `#!lua flags=no-writes,allow-stale
local denied, position, i = {}, 0, 1
while i <= #ARGV do
  local last = i + tonumber(ARGV[i])
  local known, allowed = pcall(redis.acl_check_cmd, unpack(ARGV, i + 1, last))
  if known and not allowed then denied[#denied + 1] = position end
  position, i = position + 1, last + 1
end
return denied`

// A probe is a command that shows whether the user has a right.
type probe struct {
	// rule grants the right, in the words of ACL SETUSER.
	rule    string
	command []string
	// given is a rule without which the command is denied in any case.
	given string
}

// probes lists what the client needs, each probe after the one that it takes as given.
func (c *Client) probes() []probe {
	const keys = "~" + namespace + "*"
	key := c.prefix + "probe"
	probes := []probe{
		{rule: keys, command: []string{"eval", "", "2", key, namespace + "{" + c.name + "}:probe"}},
	}
	for _, example := range keyCommands {
		words := strings.Fields(strings.ReplaceAll(example, "KEY", key))
		probes = append(probes, probe{rule: "+" + words[0], command: words, given: keys})
	}
	if c.location.mode == clustered {
		for _, example := range slotCommands {
			probes = append(probes, probe{rule: "+" + strings.ReplaceAll(example, " ", "|"), command: strings.Fields(example)})
		}
	}
	if len(c.channels) == 0 {
		return probes
	}
	var markers string
	for _, pattern := range listenedPatterns(c.channels) {
		if strings.HasPrefix(namespace, strings.TrimSuffix(pattern, "*")) {
			markers = "&" + pattern
		}
		probes = append(probes, probe{rule: "&" + pattern, command: []string{"psubscribe", pattern}})
	}
	return append(probes, probe{rule: "+publish", command: []string{"publish", c.markerChannel(), ""}, given: markers})
}

// checkRights names the rights that the user lacks on one server. Redis's own refusals come
// only when a command is first needed, and most do not say which key, channel or command
// they mean. If the server cannot tell, checkRights returns nil.
func (c *Client) checkRights(ctx context.Context, address string, server valkey.Client) error {
	probes := c.probes()
	var args []string
	for _, p := range probes {
		args = append(append(args, fmt.Sprint(len(p.command))), p.command...)
	}
	denied, err := server.Do(ctx, server.B().Eval().Script(rightsScript).Numkeys(0).Arg(args...).Build()).AsIntSlice()
	var missing []string
	if isDenial(err) {
		missing = append(missing, "+eval")
	}
	for i, p := range probes {
		if slices.Contains(denied, int64(i)) && !slices.Contains(missing, p.given) {
			missing = append(missing, p.rule)
		}
	}
	if len(missing) == 0 {
		return nil
	}
	missing = blameSubscribing(ctx, server, missing)
	return fmt.Errorf("%w: on %s the Redis user lacks %s; add that with ACL SETUSER", ErrUnfit, address, strings.Join(missing, " "))
}

// blameSubscribing puts +psubscribe in place of the missing patterns if it is the command
// that is denied. No probe can tell the two apart, but the refusal of a real attempt does.
func blameSubscribing(ctx context.Context, server valkey.Client, missing []string) []string {
	isPattern := func(rule string) bool { return strings.HasPrefix(rule, "&") }
	first := slices.IndexFunc(missing, isPattern)
	if first < 0 {
		return missing
	}
	err := server.Do(ctx, server.B().Psubscribe().Pattern(missing[first][1:]).Build()).Error()
	if err != nil && strings.Contains(err.Error(), "'psubscribe' command") {
		return append(slices.DeleteFunc(missing, isPattern), "+psubscribe")
	}
	return missing
}

// nameMissingRights replaces a refusal by Redis's ACL with an error that says what to
// grant, if it can. It returns any other error as it is.
func (c *Client) nameMissingRights(s *session, refusal error) error {
	if !isDenial(refusal) {
		return refusal
	}
	ctx, cancel := context.WithTimeout(s.ctx, c.timeout)
	defer cancel()
	for address, server := range s.client.Nodes() {
		if err := c.checkRights(ctx, address, server); err != nil {
			return err
		}
	}
	return refusal
}
