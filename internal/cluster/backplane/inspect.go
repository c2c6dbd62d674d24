package backplane

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"strconv"
	"strings"

	"github.com/valkey-io/valkey-go"
)

const oldestVersion = 7

// LogTo says where to warn of a server's settings. Call it before the client is used.
func (c *Client) LogTo(log *slog.Logger) { c.log = log }

// A description is what a server says of itself. Any part may be empty, since rented
// servers withhold some, and nothing is refused for that.
type description struct {
	version, role, evictionPolicy string
	mode                          mode
}

// inspect refuses servers that the cluster cannot work with.
func (c *Client) inspect(ctx context.Context, client valkey.Client) error {
	var failure error
	answered := false
	for address, server := range client.Nodes() {
		ctx, cancel := context.WithTimeout(ctx, c.timeout)
		d, err := describe(ctx, server)
		if err != nil {
			cancel()
			// A Cluster goes on working without some of its servers.
			failure = err
			continue
		}
		if err = d.check(address, c.location.mode); err == nil {
			err = c.checkRights(ctx, address, server)
		}
		if cancel(); err != nil {
			return err
		}
		c.warnOfEviction(address, d)
		answered = true
	}
	if answered {
		return nil
	}
	return failure
}

// describe asks with HELLO, which no ACL can deny, and with INFO, which says more where it
// is allowed. Rented servers forbid CONFIG.
func describe(ctx context.Context, server valkey.Client) (description, error) {
	replies := server.DoMulti(ctx, server.B().Hello().Build(), server.B().Info().Build())
	for _, reply := range replies {
		// A server that wants a login refuses both, and that is no mere reticence.
		if err := reply.Error(); err != nil && (!isAnswer(err) || strings.Contains(err.Error(), "NOAUTH")) {
			return description{}, err
		}
	}
	hello, _ := replies[0].AsMap()
	greeted := func(name string) string {
		value := hello[name]
		if !value.IsString() {
			return ""
		}
		text, _ := value.ToString()
		return text
	}
	info, _ := replies[1].ToString()
	d := parseInfo(info)
	d.version, d.role = cmp.Or(d.version, greeted("version")), cmp.Or(d.role, greeted("role"))
	d.mode = cmp.Or(d.mode, mode(greeted("mode")))
	return d, nil
}

func parseInfo(info string) description {
	fields := map[string]string{}
	for line := range strings.Lines(info) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ":")
		fields[name] = value
	}
	return description{
		// Valkey gives the version of Redis that it can stand in for.
		version: fields["redis_version"], role: fields["role"], evictionPolicy: fields["maxmemory_policy"],
		mode: mode(cmp.Or(fields["redis_mode"], fields["server_mode"])),
	}
}

// check says why a server does not suit a URL of the given mode.
func (d description) check(address string, want mode) error {
	major, _, _ := strings.Cut(d.version, ".")
	if number, err := strconv.Atoi(major); err == nil && number < oldestVersion {
		return fmt.Errorf("%w: %s runs version %q; HeirMQ needs Redis %d.0 or later, or Valkey", ErrUnfit, address, d.version, oldestVersion)
	}
	if want == sentinel {
		if d.role != "" && d.role != "master" {
			return fmt.Errorf("%w: a sentinel names %s, which is not a primary", ErrAway, address)
		}
		want = standalone
	}
	if d.mode == "" || d.mode == want {
		return nil
	}
	scheme := "redis+" + string(d.mode)
	if d.mode == standalone {
		scheme = "redis"
	}
	return fmt.Errorf("%w: %s runs in %s mode, which takes a %s:// URL", ErrUnfit, address, d.mode, scheme)
}

func (c *Client) warnOfEviction(address string, d description) {
	if strings.HasPrefix(d.evictionPolicy, "allkeys-") && c.log != nil && !c.warnedOfEviction.Swap(true) {
		c.log.Warn("when Redis is full it may evict what nodes send each other, which they must then send again",
			"server", address, "maxmemory-policy", d.evictionPolicy)
	}
}
