package config

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/heirmq/heirmq/internal/broker/limits"
)

// A value reads and checks one field. The two steps are apart because a Config
// that a Go program filled in is checked without being read.
type value struct {
	kind kind
	// placeholder stands for the value in a flag's help.
	placeholder string
	set         func(texts []string, folder string) error
	check       func() error
	// file is the field, if that names a file to be read.
	file *string
}

// A kind says which TOML types a setting takes, in the words of an error.
type kind string

const (
	kindText     kind = "text in quotes"
	kindList     kind = "a list of texts in quotes"
	kindBoolean  kind = "true or false, without quotes"
	kindCount    kind = "a whole number, without quotes"
	kindSize     kind = `a size such as "16MiB", or a number of bytes`
	kindDuration kind = `a duration such as "30s"`
)

// scalar makes the value of a field that one text sets. check may be nil.
func scalar[T any](field *T, k kind, placeholder string, parse func(string) (T, error), check func(T) error) value {
	return value{
		kind:        k,
		placeholder: placeholder,
		set: func(texts []string, _ string) (err error) {
			*field, err = parse(texts[0])
			return err
		},
		check: func() error {
			if check == nil {
				return nil
			}
			return check(*field)
		},
	}
}

// textList makes the value of a list whose items are kept as typed.
func textList(field *[]string, placeholder string, check func(string) error) value {
	return value{
		kind:        kindList,
		placeholder: placeholder,
		set: func(texts []string, _ string) error {
			*field = append([]string(nil), texts...)
			return nil
		},
		check: func() error {
			for _, text := range *field {
				if err := check(text); err != nil {
					return err
				}
			}
			return nil
		},
	}
}

func between[T cmp.Ordered](least, most T) func(T) error {
	return func(v T) error {
		if v < least {
			return fmt.Errorf("%v is too small; the least is %v", v, least)
		}
		if v > most {
			return fmt.Errorf("%v is too large; the most is %v", v, most)
		}
		return nil
	}
}

func boolean(field *bool) value {
	return scalar(field, kindBoolean, "", func(text string) (bool, error) {
		on, err := strconv.ParseBool(text)
		if err != nil {
			return false, fmt.Errorf("%.80q is not true or false", text)
		}
		return on, nil
	}, nil)
}

func count(field *int, least, most int) value {
	return scalar(field, kindCount, "N", func(text string) (int, error) {
		n, err := strconv.Atoi(text)
		if err != nil {
			return 0, fmt.Errorf("%.80q is not a whole number from %d to %d, in digits only", text, least, most)
		}
		return n, nil
	}, between(least, most))
}

func size(field *Size, least, most Size) value {
	return scalar(field, kindSize, "SIZE", limits.ParseSize, between(least, most))
}

// optionalSize is a size that may also be zero.
func optionalSize(field *Size, least, most Size) value {
	return scalar(field, kindSize, "SIZE", limits.ParseSize, func(s Size) error {
		if s == 0 {
			return nil
		}
		return between(least, most)(s)
	})
}

func duration(field *time.Duration, least, most time.Duration) value {
	return scalar(field, kindDuration, "DURATION", parseDuration, between(least, most))
}

// optionalDuration is a duration that may also be zero.
func optionalDuration(field *time.Duration, least, most time.Duration) value {
	return scalar(field, kindDuration, "DURATION", parseDuration, func(d time.Duration) error {
		if d == 0 {
			return nil
		}
		return between(least, most)(d)
	})
}

// seconds is a duration that MQTT carries as a number of seconds. Rounding
// would turn 500ms into zero, which means no limit at all.
func seconds(field *time.Duration, most time.Duration) value {
	return scalar(field, kindDuration, "DURATION", parseDuration, func(d time.Duration) error {
		if d%time.Second != 0 {
			return fmt.Errorf("%v is not a whole number of seconds", d)
		}
		return between(0, most)(d)
	})
}

func parseDuration(text string) (time.Duration, error) {
	d, err := time.ParseDuration(text)
	if err != nil {
		return 0, fmt.Errorf("%.80q is not a duration such as 30s or 1h30m; the units are ms, s, m and h", text)
	}
	return d, nil
}

func choice[T ~string](field *T, options ...T) value {
	words := make([]string, len(options))
	for i, option := range options {
		words[i] = string(option)
	}
	parse := func(text string) (T, error) { return T(strings.ToLower(text)), nil }
	return scalar(field, kindText, strings.Join(words, "|"), parse, func(chosen T) error { return oneOf(string(chosen), words...) })
}

func oneOf(chosen string, words ...string) error {
	if !slices.Contains(words, chosen) {
		return fmt.Errorf("%.80q is not one of %s", chosen, strings.Join(words, ", "))
	}
	return nil
}

func asTyped(text string) (string, error) { return text, nil }

func plainText(field *string, placeholder string) value {
	return scalar(field, kindText, placeholder, asTyped, checkPlainText)
}

func checkPlainText(text string) error {
	const maxBytes = 1024
	if len(text) > maxBytes || !utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl) {
		return fmt.Errorf("%.80q is not one line of UTF-8 text, of up to %d bytes", text, maxBytes)
	}
	return nil
}

// webURL never quotes its value, which may hold a secret.
func webURL(field *string) value {
	return scalar(field, kindText, "URL", asTyped, func(text string) error {
		parsed, err := url.Parse(text)
		if text != "" && (err != nil || parsed.Scheme != "http" && parsed.Scheme != "https" || parsed.Hostname() == "") {
			return errors.New("this is not a URL such as https://example.com/path")
		}
		return nil
	})
}

func logLevel(field *slog.Level) value {
	return scalar(field, kindText, "LEVEL", func(text string) (slog.Level, error) {
		var level slog.Level
		if err := level.UnmarshalText([]byte(text)); err != nil {
			return 0, fmt.Errorf("%.80q is not one of debug, info, warn, error", text)
		}
		return level, nil
	}, nil)
}

func httpAddress(field *string) value {
	parse := func(text string) (string, error) {
		if strings.EqualFold(text, HTTPOff) {
			return HTTPOff, nil
		}
		return text, nil
	}
	return scalar(field, kindText, "ADDR", parse, func(address string) error {
		if address == HTTPOff {
			return nil
		}
		_, port, err := net.SplitHostPort(address)
		if err != nil || strings.Contains(address, "/") {
			return fmt.Errorf("%.80q is neither a host and port, such as 127.0.0.1:8080, nor off", address)
		}
		return checkPort(port)
	})
}

func listeners(field *[]string) value {
	return value{
		kind:        kindList,
		placeholder: "URL",
		set: func(texts []string, folder string) error {
			for i, text := range texts {
				if listensNowhere(texts) {
					break
				}
				listener, err := ParseListener(text)
				if err != nil {
					return err
				}
				if folder != "" && (listener.Scheme == schemeUnix || listener.Options != nil) {
					listener.resolvePaths(folder)
					texts[i] = listener.URL()
				}
			}
			*field = texts
			return nil
		},
		check: func() error {
			for _, text := range *field {
				if _, err := ParseListener(text); err != nil && !listensNowhere(*field) {
					return err
				}
			}
			return nil
		},
	}
}

const pathPlaceholder = "PATH"

func optionalPath(field *string) value {
	return value{
		kind:        kindText,
		placeholder: pathPlaceholder,
		file:        field,
		set: func(texts []string, folder string) error {
			*field = resolve(texts[0], folder)
			return checkTypedPath(texts[0])
		},
		check: func() error { return nil },
	}
}

func requiredPath(field *string) value {
	path := optionalPath(field)
	path.file = nil // it is a folder
	path.check = func() error {
		if *field == "" {
			return errors.New("the path is empty")
		}
		return nil
	}
	return path
}

// checkTypedPath refuses paths that are legal but never what was meant.
func checkTypedPath(path string) error {
	if strings.ContainsFunc(path, unicode.IsControl) {
		return fmt.Errorf("%.80q holds a control character; %s", path, backslashAdvice)
	}
	if path == "~" || strings.HasPrefix(path, "~/") {
		return fmt.Errorf("%.80q starts with ~, which only a shell expands; give the full path", path)
	}
	return nil
}

func resolve(path, folder string) string {
	if path == "" || folder == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(folder, path)
}
