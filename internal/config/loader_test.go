package config

import (
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/text/encoding/unicode"

	"github.com/heirmq/heirmq/internal/access/admission"
)

func save(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "heirmq.toml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func loaderWith(t *testing.T, arguments ...string) *Loader {
	t.Helper()
	flags := pflag.NewFlagSet("test", pflag.ContinueOnError)
	loader := NewLoader(flags)
	if err := flags.Parse(arguments); err != nil {
		t.Fatal(err)
	}
	return loader
}

func mustLoad(t *testing.T, environ []string, arguments ...string) Config {
	t.Helper()
	c, err := loaderWith(t, arguments...).Load(environ)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func wantConfig(t *testing.T, got, want Config) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("\n got %+v\nwant %+v", got, want)
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) || strings.ContainsAny(err.Error(), "\n\x1b") {
			t.Errorf("got %q, want one plain line with %q", err, part)
		}
	}
}

func TestDefaults(t *testing.T) {
	wantConfig(t, mustLoad(t, nil), Config{
		Listen: []string{"mqtt://127.0.0.1:1883"}, HTTP: "127.0.0.1:8080", Data: "./heirmq-data",
		Durability: DurabilitySync, LogLevel: slog.LevelInfo, LogFormat: LogFormatText, SysInterval: 10 * time.Second, WatchFiles: true, TLSMaxRecordSize: 16 * KiB,
		ClusterName: "heirmq", Group: "default", Lease: 3 * time.Second,
		BackupMode: BackupModeGlobal, Backups: 2, BackupCapacity: 10 * GiB, ExpectNodes: 1,
		Web: Web{
			Address: HTTPOff, MaxRequests: 10_000, MaxBuffered: 256 * MiB, Timeout: 30 * time.Second, KeepAlive: 15 * time.Second,
			CallTimeout: 10 * time.Second, MaxBackoff: 30 * time.Second, FailAfter: 30 * time.Second, SOAPMaxDepth: 64, SOAPMaxMessages: 1000,
		},
		JWT: JWT{UserClaim: "sub"}, Hooks: Hooks{Timeout: 5 * time.Second, CacheTTL: time.Minute},
		Admission: admission.Limits{FlapWindow: time.Minute, FlapBan: 5 * time.Minute},
		TagsFrom:  map[string]string{}, ShareStrategies: map[string]Strategy{"": StrategyRoundRobin},
		Limits: Limits{
			MaxPacketSize: 16 * MiB, MaxTopicLevels: 128, MaxSubscriptions: 10_000, ConnectTimeout: 10 * time.Second,
			PacketTimeout: time.Minute, MaxDeliveries: 5, MaxCleanQueueSize: 64 * MiB, Overflow: OverflowDropOldest, MaxUnsentQoS0: 16 * MiB,
			ReceiveMaximum: 1024, MaxInFlight: 1024, MaxTopicAliases: 64,
			MaxConnections: 1_000_000, MaxSessions: 2_000_000, MaxRetained: 10_000_000,
			MaxSequences: 100_000, MaxSequencesPerUser: 10_000, MaxHeldMessages: 1024, MaxHeldSize: 16 * MiB, MaxHeldTotalSize: 256 * MiB,
			SequenceExpiry: 168 * time.Hour, MaxEndpoints: 10_000,
		},
		Succession: Succession{SuccessorStall: time.Minute, RestartGrace: 30 * time.Second},
	})
}

func TestEverySettingHasOneNameInAllThreeSources(t *testing.T) {
	folder := filepath.ToSlash(t.TempDir())
	tomlValues := map[string]string{
		"tls-crl": `"` + folder + `/l"`, "tls-ciphers": `"TLS_RSA_WITH_AES_128_CBC_SHA256"`, "tls-max-record-size": `"4KiB"`, "tls-client-optional": "true",
		"trust-user-names": "true", "allow-control-characters": "true",
		"listen": `"wss://:1/mqtt"`, "http": `"off"`, "data": `"` + folder + `/d"`, "durability": `"async"`, "allow-anonymous": "true",
		"tls-cert": `"` + folder + `/c"`, "tls-key": `"` + folder + `/k"`, "tls-client-ca": `"` + folder + `/a"`,
		"log-level": `"debug"`, "log-format": `"json"`,
		"max-packet-size": `"256MiB"`, "max-topic-levels": "2", "max-subscriptions": "3", "connect-timeout": `"4ms"`,
		"max-memory": `"3GiB"`, "packet-timeout": `"49s"`,
		"max-queue-size": `"5GB"`, "max-deliveries": "3", "max-clean-queue-size": "6", "overflow": `"reject"`, "max-unsent-qos0": `"7KiB"`,
		"receive-maximum": "65535", "max-in-flight": "1", "max-topic-aliases": "0",
		"max-keep-alive": `"8s"`, "max-session-expiry": `"9h"`,
		"max-connections": "10", "max-sessions": "11", "max-retained": "12",
		"max-sequences": "41", "max-sequences-per-user": "42", "max-held-messages": "43", "max-held-size": "44", "max-held-total-size": "45",
		"sequence-expiry": `"46s"`, "max-endpoints": "47",
		"successor-stall": `"13m"`, "restart-grace": "0", "offers-across-users": "true",
		"http-tls-cert": `"` + folder + `/hc"`, "http-tls-key": `"` + folder + `/hk"`, "http-allow-plain-tokens": "true",
		"admin-token-file": `"` + folder + `/t"`, "metrics-token-file": `"` + folder + `/m"`, "node": `"nœud 1"`, "sys-interval": "0", "watch-files": "false",
		"accounts": "true", "password-file": `"` + folder + `/p"`, "acl-file": `"` + folder + `/r"`, "certificate-login": "true",
		"jwt-key-file": `""`, "jwks-url": `"https://a/k"`, "jwt-issuer": `"i"`, "jwt-audience": `"u"`, "jwt-user-claim": `"email"`,
		"login-hook-url": `"http://a/l"`, "acl-hook-url": `"http://a/r"`, "hook-token-file": `"` + folder + `/h"`,
		"hook-timeout": `"14s"`, "hook-cache-ttl": `"15s"`, "refuse-unreadable-filters": "true", "sessions-across-users": "true",
		"connections-per-user": "16", "connections-per-address": "17", "connect-rate-per-user": "18", "connect-rate-per-address": "19",
		"publish-rate-per-user": "20", "publish-rate-per-address": "21", "flap-count": "22", "flap-window": `"23s"`, "flap-ban": `"24s"`,
		"client-tag-keys": `"line"`, "tags-from": `"site = cert:OU"`, "share-strategy": `"a=b=Sticky-Topic"`,
		"cluster": `"redis://:secret@a:1"`, "cluster-name": `"Plant_2.b-c"`, "group": `"eu-1"`, "lease": `"200ms"`, "redis-channels": `"a/+/#"`,
		"group-redis": `"redis://:secret@b:2"`, "backup-mode": `"Local"`, "backups": "3", "backup-capacity": `"25MiB"`,
		"min-copies": "1", "expect-nodes": "48",
		"web": `"https://:2"`, "web-origins": `"https://o"`, "web-public-url": `"https://p"`, "web-max-requests": "26", "web-max-buffered": "27",
		"web-timeout": `"28s"`, "web-keep-alive": `"29s"`, "web-allow-urls": `"http://a/h"`, "web-call-ca": `"` + folder + `/w"`,
		"web-call-timeout": `"30s"`, "web-max-backoff": `"31s"`, "web-fail-after": "0", "soap-max-depth": "32", "soap-max-messages": "33",
		"connector-allow-urls": `"mqtts://c"`,
	}
	want := Config{
		Listen: []string{"wss://:1/mqtt"}, HTTP: HTTPOff, Data: folder + "/d", Durability: DurabilityAsync, AllowAnonymous: true,
		TLSCert: folder + "/c", TLSKey: folder + "/k", TLSClientCA: folder + "/a",
		LogLevel: slog.LevelDebug, LogFormat: LogFormatJSON,
		Limits: Limits{
			MaxPacketSize: 256 * MiB, MaxTopicLevels: 2, MaxSubscriptions: 3, ConnectTimeout: 4 * time.Millisecond,
			MaxMemory: 3 * GiB, PacketTimeout: 49 * time.Second,
			MaxQueueSize: 5e9, MaxDeliveries: 3, MaxCleanQueueSize: 6, Overflow: OverflowReject, MaxUnsentQoS0: 7 * KiB,
			ReceiveMaximum: 65535, MaxInFlight: 1, MaxKeepAlive: 8 * time.Second, MaxSessionExpiry: 9 * time.Hour,
			MaxConnections: 10, MaxSessions: 11, MaxRetained: 12,
			MaxSequences: 41, MaxSequencesPerUser: 42, MaxHeldMessages: 43, MaxHeldSize: 44, MaxHeldTotalSize: 45,
			SequenceExpiry: 46 * time.Second, MaxEndpoints: 47,
		},
		Succession: Succession{SuccessorStall: 13 * time.Minute, OffersAcrossUsers: true},

		HTTPTLSCert: folder + "/hc", HTTPTLSKey: folder + "/hk", HTTPAllowPlainTokens: true, Accounts: true,
		AdminTokenFile: folder + "/t", MetricsTokenFile: folder + "/m", Node: "nœud 1", PasswordFile: folder + "/p", ACLFile: folder + "/r",
		CertificateLogin: true, RefuseUnreadableFilters: true, SessionsAcrossUsers: true, TrustUserNames: true, AllowControlCharacters: true,
		TLSCRL: folder + "/l", TLSCiphers: []string{"TLS_RSA_WITH_AES_128_CBC_SHA256"}, TLSMaxRecordSize: 4 * KiB, TLSClientOptional: true,
		JWT:   JWT{JWKSURL: "https://a/k", Issuer: "i", Audience: "u", UserClaim: "email"},
		Hooks: Hooks{LoginURL: "http://a/l", ACLURL: "http://a/r", TokenFile: folder + "/h", Timeout: 14 * time.Second, CacheTTL: 15 * time.Second},
		Admission: admission.Limits{
			ConnectionsPerUser: 16, ConnectionsPerAddress: 17, ConnectRatePerUser: 18, ConnectRatePerAddress: 19,
			PublishRatePerUser: 20, PublishRatePerAddress: 21, FlapCount: 22, FlapWindow: 23 * time.Second, FlapBan: 24 * time.Second,
		},
		ClientTagKeys: []string{"line"}, TagsFrom: map[string]string{"site": "cert:OU"},
		ShareStrategies: map[string]Strategy{"a=b": StrategyStickyTopic},

		Cluster: "redis://:secret@a:1", ClusterName: "Plant_2.b-c", Group: "eu-1", Lease: 200 * time.Millisecond, RedisChannels: []string{"a/+/#"},
		GroupRedis: "redis://:secret@b:2", BackupMode: BackupModeLocal, Backups: 3, BackupCapacity: 25 * MiB, MinCopies: 1, ExpectNodes: 48,
		ConnectorAllowURLs: []string{"mqtts://c"},

		Web: Web{
			Address: "https://:2", Origins: []string{"https://o"}, PublicURL: "https://p", MaxRequests: 26, MaxBuffered: 27,
			Timeout: 28 * time.Second, KeepAlive: 29 * time.Second, AllowURLs: []string{"http://a/h"}, CallCA: folder + "/w",
			CallTimeout: 30 * time.Second, MaxBackoff: 31 * time.Second, SOAPMaxDepth: 32, SOAPMaxMessages: 33,
		},
	}

	var lines, environ, arguments []string
	for _, s := range new(Config).settings() {
		text, listed := tomlValues[s.name]
		if !listed {
			t.Fatalf("this test has no value for %s", s.name)
		}
		lines = append(lines, s.name+" = "+text)
		environ = append(environ, variableName(s.name)+"="+strings.Trim(text, `"`))
		arguments = append(arguments, "--"+s.name+"="+strings.Trim(text, `"`))
	}
	wantConfig(t, mustLoad(t, nil, "--config", save(t, strings.Join(lines, "\n"))), want)
	wantConfig(t, mustLoad(t, environ), want)
	wantConfig(t, mustLoad(t, nil, arguments...), want)
}

func TestFlagBeatsEnvironmentBeatsFile(t *testing.T) {
	path := save(t, `
listen = ["mqtt://localhost:1", "mqtt://localhost:2"]
allow-anonymous = true
max-sessions = 1
max-retained = 1
max-in-flight = 1
max-connections = 1`)
	environ := []string{"HEIRMQ_CONFIG=" + path, "HEIRMQ_MAX_RETAINED=2\r", "HEIRMQ_MAX_IN_FLIGHT=2", "HEIRMQ_MAX_CONNECTIONS=",
		"HEIRMQ_LISTEN=mqtt://localhost:3, ws://localhost:4"}

	want := Default()
	want.Listen = []string{"mqtt://localhost:3", "ws://localhost:4"}
	want.Limits.MaxSessions, want.Limits.MaxRetained, want.Limits.MaxConnections = 1, 2, 1
	// A flag wins even when it only repeats the default.
	arguments := []string{"--max-in-flight=3", "--max-in-flight=1024", "--allow-anonymous=false"}
	wantConfig(t, mustLoad(t, environ, arguments...), want)

	want.Listen = []string{"mqtt://localhost:5", "mqtt://localhost:6"}
	wantConfig(t, mustLoad(t, environ, append(arguments, "--listen", want.Listen[0], "--listen", want.Listen[1])...), want)

	wantConfig(t, mustLoad(t, []string{"HEIRMQ_CONFIG=" + path}, "--config", save(t, "")), Default())
}

func TestLoadAgainSeesTheChangedFileUnderTheSameFlags(t *testing.T) {
	path := save(t, "max-sessions = 1\nmax-retained = 1")
	loader := loaderWith(t, "--config", path, "--max-in-flight=7")
	if c, err := loader.Load(nil); err != nil || c.Limits.MaxRetained != 1 {
		t.Fatalf("got %+v, %v", c, err)
	}
	if err := os.WriteFile(path, []byte("max-sessions = 2\nmax-in-flight = 2"), 0o600); err != nil {
		t.Fatal(err)
	}
	got, err := loader.Load(nil)
	if err != nil {
		t.Fatal(err)
	}
	want := Default()
	want.Limits.MaxSessions, want.Limits.MaxInFlight = 2, 7
	wantConfig(t, got, want)
}

func TestOnlyPathsInTheFileAreRelativeToIt(t *testing.T) {
	path := save(t, "data = 'données'\ntls-cert = '../cert.pem'\ntls-client-ca = ''\nacl-file = 'acl'\nallow-anonymous = true\nlisten = ['unix://run/mqtt.sock?proxy-protocol=1', 'ws://localhost/mqtt']")
	folder := filepath.Dir(path)
	t.Chdir(filepath.Dir(folder))

	want := Default()
	want.Data, want.TLSCert, want.TLSKey = filepath.Join(folder, "données"), filepath.Join(folder, "..", "cert.pem"), "key.pem"
	want.Listen = []string{"unix://" + filepath.Join(folder, "run", "mqtt.sock") + "?proxy-protocol=true", "ws://localhost/mqtt"}
	want.ACLFile, want.AllowAnonymous = filepath.Join(folder, "acl"), true
	relative := filepath.Join(filepath.Base(folder), filepath.Base(path))
	wantConfig(t, mustLoad(t, nil, "--config", relative, "--tls-key", "key.pem"), want)
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const clean = "# Café\nmax-packet-size = \"1MiB\"\nmax-sessions = 1000\ndurability = \"memory\"\n"
	windows := strings.ReplaceAll(clean, "\n", "\r\n")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
	if err != nil {
		t.Fatal(err)
	}
	want := Default()
	want.Limits.MaxPacketSize, want.Limits.MaxSessions, want.Durability = MiB, 1000, DurabilityMemory

	for name, text := range map[string]string{
		"clean":            clean,
		"BOM and CRLF":     "\ufeff" + windows,
		"UTF-16":           utf16,
		"no final newline": strings.TrimSpace(clean),
		"stray spaces":     strings.ReplaceAll(clean, "\n", " \t\n\n  "),
		"other spellings":  "'max-packet-size'=' 1 mib '\nmax-sessions=1_000 # a comment\ndurability='Memory'",
	} {
		t.Run(name, func(t *testing.T) { wantConfig(t, mustLoad(t, nil, "--config", save(t, text)), want) })
	}
}

func TestFileErrorsNameFileLineAndCause(t *testing.T) {
	for line, want := range map[string]string{
		`max_packet_size = "1MiB"`:        `unknown setting "max_packet_size"; did you mean "max-packet-size"?`,
		`MaxInFlight = 1`:                 `did you mean "max-in-flight"?`,
		`listener = "mqtt://localhost"`:   `did you mean "listen"?`,
		`queue-size = 1`:                  `did you mean "max-queue-size"?`,
		`limits.max-sessions = 1`:         `did you mean "max-sessions"?`,
		`"\u001b[2J\n" = 1`:               `unknown setting "\x1b[2J\n"`,
		`[limits]`:                        `the file has no sections; remove the heading "limits"`,
		`[[listen]]`:                      `the file has no sections`,
		`log-level = "warn"`:              `already`,
		`max-sessions = "12"`:             `max-sessions takes a whole number, without quotes`,
		`max-sessions = 1.5`:              `max-sessions takes a whole number`,
		`allow-anonymous = "true"`:        `allow-anonymous takes true or false`,
		`connect-timeout = 10`:            `connect-timeout takes a duration such as "30s"`,
		`http = false`:                    `http takes text in quotes`,
		`listen = [1883]`:                 `listen takes a list of texts`,
		`data = ["a"]`:                    `data takes text`,
		`data = []`:                       `data takes text`,
		`data = {a = 1}`:                  `data takes text`,
		`max-packet-size = 16MiB`:         `in straight "quotes"`,
		`durability = “sync”`:             `in straight "quotes"`,
		"max-sessions =\u00a01":           `unexpected character U+00A0; use plain spaces`,
		`data = "é"”`:                     `unexpected character U+201D`,
		`max–sessions = 1`:                `unexpected character U+2013`,
		`allow-anonymous true`:            `write name = value`,
		`max-sessions = 010`:              `write name = value`,
		`data = "C:\Users\me"`:            `'single quotes'`,
		`data = "C:\temp\new"`:            `'single quotes'`,
		`data = "~/data"`:                 `only a shell expands`,
		`data = ""`:                       `data: the path is empty`,
		`max-packet-size = "257MiB"`:      `max-packet-size: 257MiB is too large; the most is 256MiB`,
		`max-packet-size = 268435457`:     `268435457B is too large`,
		`max-packet-size = 16`:            `16B is too small; the least is 64B`,
		`max-queue-size = "1,5GB"`:        `ambiguous`,
		`receive-maximum = 0`:             `receive-maximum: 0 is too small; the least is 1`,
		`max-in-flight = 65536`:           `the most is 65535`,
		`max-topic-aliases = -1`:          `the least is 0`,
		`max-keep-alive = "500ms"`:        `not a whole number of seconds`,
		`max-keep-alive = "65536s"`:       `too large`,
		`max-session-expiry = "7d"`:       `the units are ms, s, m and h`,
		`restart-grace = "-1s"`:           `too small`,
		`overflow = "drop"`:               `overflow: "drop" is not one of drop-oldest, reject`,
		`http = "8080"`:                   `neither a host and port`,
		`http = "http://localhost"`:       `neither a host and port`,
		`http = "localhost:80800"`:        `from 0 to 65535`,
		`listen = ["tcp://localhost"]`:    `the scheme is not one of`,
		"data = \"caf\xe9\"":              `save the file as UTF-8`,
		`max-sessions = 9999999999999999`: `max-sessions: `,
		`password_file = "p"`:             `did you mean "password-file"?`,
		`jwks-url = "example.com/keys"`:   `not a URL such as`,
		`node = "a\nb"`:                   `one line`,
		`sys-interval = "1ms"`:            `too small`,
		`tags-from = ["region"]`:          `needs a source`,
		`tags-from = ["a=cert:ou"]`:       `not one of CN, O, OU`,
		`tags-from = ["=jwt:a"]`:          `tags-from: `,
		`client-tag-keys = [""]`:          `client-tag-keys: `,
		`share-strategy = "random"`:       `not one of round-robin`,
		`share-strategy = "$share/g=x"`:   `not a group's name`,
		`cluster = "localhost:6379"`:      `cluster: a Redis URL starts with redis://`,
		`cluster-name = "a:{b}"`:          `letters, digits`,
		`group = ""`:                      `group: "" is not a name`,
		`backup-mode = "off"`:             `not one of global, local`,
		`backups = 0`:                     `the least is 1`,
		`backups = 9`:                     `the most is 8`,
		`backups = "2"`:                   `backups takes a whole number`,
		`backup-capacity = "-1GiB"`:       `not a size`,
		`backup_capacity = "1GiB"`:        `did you mean "backup-capacity"?`,
		`group = "eu west"`:               `letters, digits`,
		`group-redis = "localhost:6379"`:  `group-redis: a Redis URL starts with redis://`,
		`lease = "199ms"`:                 `the least is 200ms`,
		`redis-channels = ["a/#/b"]`:      `not a topic filter`,
		`redis-channels = [""]`:           `not a topic filter`,
		`redis-channels = ["$SYS/#"]`:     `the broker's own`,

		`tags-from = ["a=jwt:b", "a=jwt:c"]`: `"a=jwt:c" would replace "jwt:b"`,
	} {
		t.Run(line, func(t *testing.T) {
			path := save(t, "# Settings\r\nlog-level = 'info'\r\n"+line+"\r\n")
			_, err := loaderWith(t, "--config", path).Load(nil)
			wantError(t, err, path+":3: ", want)
		})
	}
}

func TestUnreadableFilesAreRefused(t *testing.T) {
	_, err := loaderWith(t, "--config", filepath.Join(t.TempDir(), "absent.toml")).Load(nil)
	wantError(t, err, "absent.toml")
	_, err = loaderWith(t, "--config", save(t, strings.Repeat("\n", int(maxFileSize)+1))).Load(nil)
	wantError(t, err, "larger than the limit")
	_, err = loaderWith(t, "--config", save(t, "listen = "+strings.Repeat("[", int(maxFileSize)/2))).Load(nil)
	wantError(t, err, "heirmq.toml:1: ")
}

func TestFlagAndVariableErrorsNameTheirSource(t *testing.T) {
	_, err := loaderWith(t).Load([]string{"HEIRMQ_ALLOW_ANONYMOUS=maybe"})
	wantError(t, err, `HEIRMQ_ALLOW_ANONYMOUS: "maybe" is not true or false`)
	_, err = loaderWith(t, "--max-sessions=10,000").Load(nil)
	wantError(t, err, `--max-sessions: "10,000" is not a whole number`)
	_, err = loaderWith(t, "--log-level=loud").Load(nil)
	wantError(t, err, `--log-level: "loud" is not one of debug, info, warn, error`)
}

func TestErrorsNeverShowTheClustersPassword(t *testing.T) {
	for _, address := range []string{"http://:hunter2@a", ":hunter2@a:6379", "redis://hunter2@a", "redis://:hunter/2@a", "redis://:hunter2", "redis://:hunter2@a:0"} {
		for _, arguments := range [][]string{
			{"--cluster", address}, {"--config", save(t, "cluster = '"+address+"'")},
			{"--cluster", "redis://a", "--group-redis", address}, {"--config", save(t, "group-redis = '"+address+"'")},
		} {
			if _, err := loaderWith(t, arguments...).Load(nil); err == nil || strings.Contains(err.Error(), "hunter") {
				t.Errorf("%s: got %v, want a refusal without the password", address, err)
			}
		}
	}
}

func TestMisspellingsIgnoreUnrelatedVariables(t *testing.T) {
	got := Misspellings([]string{"HEIRMQ_MAX_SESSION=1", "HEIRMQ_DATA=d", "HEIRMQ_CONFIG=c", "HEIRMQ_PORT=1", "HEIRMQ_HTTP_PORT=1", "LISTEN=x"})
	if want := []Misspelling{{"HEIRMQ_MAX_SESSION", "HEIRMQ_MAX_SESSIONS"}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
