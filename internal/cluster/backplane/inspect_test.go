package backplane

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/heirmq/heirmq/internal/testkit/redistest"
)

func TestOnlyAVersionOrAModeIsRefused(t *testing.T) {
	for info, want := range map[string]string{
		"": "<nil>",
		"redis_version:7.0.0\r\nredis_mode:standalone":         "<nil>",
		"redis_version:10.1.0":                                 "<nil>",
		"redis_version:8.0.0\r\nmaxmemory_policy:volatile-lru": "<nil>",
		"redis_version:8.0.0\r\nmaxmemory_policy:allkeys-lru":  "<nil>",
		"redis_version:7.2.4\r\nserver_mode:cluster":           "redis+cluster://",
		"redis_version:7.0.0\r\nredis_mode:sentinel":           "redis+sentinel://",
		"redis_version:6.2.14":                                 `"6.2.14"; HeirMQ needs Redis 7.0 or later`,
	} {
		if got := fmt.Sprint(parseInfo(info).check("server", standalone)); !strings.Contains(got, want) {
			t.Errorf("%q: %s", info, got)
		}
	}
}

func TestAServerWithoutINFOWorksAndItsModeIsStillChecked(t *testing.T) {
	t.Parallel()
	if err := writeEverywhere(t, openRented(t, redistest.Start(t, "--rename-command", "INFO", "").URL())); err != nil {
		t.Error(err)
	}
	server := redistest.StartCluster(t).Primaries[0]
	err := writeEverywhere(t, openRented(t, redistest.AddUser(server.URL(), usualRights, server)))
	expectFailure(t, err, ErrUnfit, "takes a redis+cluster:// URL")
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
