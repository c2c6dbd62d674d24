package backplane

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/valkey-io/valkey-go"
)

const oldestVersion = 7

// inspect refuses servers that the cluster cannot rely on. It uses INFO, because
// managed services forbid CONFIG.
func inspect(ctx context.Context, client valkey.Client, want mode, timeout time.Duration) error {
	var failure error
	answered := false
	for address, server := range client.Nodes() {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		info, err := server.Do(ctx, server.B().Info().Build()).ToString()
		cancel()
		if err != nil {
			// A Cluster goes on working without some of its servers.
			failure = err
			continue
		}
		if err := checkInfo(info, want); err != nil {
			return fmt.Errorf("%w: %s %w", ErrUnfit, address, err)
		}
		answered = true
	}
	if answered {
		return nil
	}
	return failure
}

// checkInfo says why a server's INFO makes it unfit. The error's text is meant to follow
// the server's address.
func checkInfo(info string, want mode) error {
	fields := map[string]string{}
	for line := range strings.Lines(info) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ":")
		fields[name] = value
	}
	// Valkey gives the version of Redis that it can stand in for.
	version := fields["redis_version"]
	major, _, _ := strings.Cut(version, ".")
	if number, _ := strconv.Atoi(major); number < oldestVersion {
		return fmt.Errorf("runs version %q; HeirMQ needs Redis %d.0 or later, or Valkey", version, oldestVersion)
	}
	if want == sentinel {
		want = standalone
	}
	if got := mode(cmp.Or(fields["redis_mode"], fields["server_mode"], string(want))); got != want {
		scheme := "redis+" + string(got)
		if got == standalone {
			scheme = "redis"
		}
		return fmt.Errorf("runs in %s mode, which takes a %s:// URL", got, scheme)
	}
	if policy := fields["maxmemory_policy"]; policy != "noeviction" && fields["role"] != "slave" {
		return fmt.Errorf("has maxmemory-policy %q, which may delete leases and messages; set it to noeviction", policy)
	}
	return nil
}
