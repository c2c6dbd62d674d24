package backplane

import (
	"errors"
	"fmt"
	"strings"
	"testing"
)

func TestJudge(t *testing.T) {
	const fit = "\r\nmaxmemory_policy:noeviction\r\n"
	for info, want := range map[string]string{
		"redis_version:7.0.0\r\nredis_mode:standalone" + fit:                "<nil>",
		"redis_version:10.1.0" + fit:                                        "<nil>",
		"redis_version:7.2.4\r\nserver_mode:cluster" + fit:                  "redis+cluster://",
		"redis_version:7.0.0\r\nredis_mode:sentinel":                        "redis+sentinel://",
		"redis_version:6.2.14" + fit:                                        `"6.2.14"; HeirMQ needs Redis 7.0 or later`,
		"redis_version:8.0.0\r\nmaxmemory_policy:volatile-lru":              `"volatile-lru"`,
		"redis_version:8.0.0\r\nmaxmemory_policy:allkeys-lru\r\nrole:slave": "<nil>",
	} {
		if got := fmt.Sprint(checkInfo(info, standalone)); !strings.Contains(got, want) {
			t.Errorf("%q: %s", info, got)
		}
	}
}

func TestAnswersAreExplainedWithoutPasswords(t *testing.T) {
	l := location{password: "secret", sentinelPassword: "secret-too"}
	for answer, want := range map[string]error{
		"unknown command 'HELLO', with args beginning with: '3' 'AUTH' 'default' 'secr": ErrUnfit,
		"WRONGPASS secret-too, secret":                   ErrUnfit,
		"LOADING Redis is loading the dataset in memory": ErrBusy,
		"OOM command not allowed":                        ErrFull,
	} {
		err := l.explain(errors.New(answer), true)
		if !errors.Is(err, want) || strings.Contains(err.Error(), "secr") || strings.Contains(err.Error(), "-too") {
			t.Errorf("%s: %v", answer, err)
		}
	}
}
