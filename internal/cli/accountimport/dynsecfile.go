package accountimport

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/heirmq/heirmq/internal/textfile"
)

// maxFileBytes is the same as for a password file.
const maxFileBytes = 256 << 20

// A dynsecFile is the JSON file of Mosquitto's dynamic security plugin, 2.0 or 2.1.
type dynsecFile struct {
	Clients          []dynsecClient
	Groups           []dynsecGroup
	Roles            []dynsecRole
	DefaultACLAccess *dynsecDefaults
	AnonymousGroup   string
	ChangeIndex      *int64
}

type dynsecDefaults struct {
	PublishClientSend, PublishClientReceive, Subscribe, Unsubscribe bool
}

type dynsecClient struct {
	Username string
	ClientID *string
	Disabled bool
	Roles    []dynsecLink

	// 2.1 writes EncodedPassword, and 2.0 the other three.
	EncodedPassword *string `json:"encoded_password"`
	Password, Salt  string
	Iterations      int
}

type dynsecGroup struct {
	GroupName      string
	Roles, Clients []dynsecLink
}

// A dynsecLink names a role of a client or a group, or a member of a group.
type dynsecLink struct {
	RoleName, Username string
	Priority           *int32
}

type dynsecRole struct {
	RoleName          string
	AllowWildcardSubs *bool
	ACLs              []dynsecACL
}

type dynsecACL struct {
	ACLType, Topic string
	Priority       int32
	Allow          bool
}

// isOf21 reports whether the file has a field that only 2.1 writes.
func (f *dynsecFile) isOf21() bool {
	for _, client := range f.Clients {
		if client.EncodedPassword != nil {
			return true
		}
	}
	for _, role := range f.Roles {
		if role.AllowWildcardSubs != nil {
			return true
		}
	}
	return f.ChangeIndex != nil
}

func readDynsecFile(path string) (*dynsecFile, error) {
	text, err := textfile.Read(path, maxFileBytes)
	if err != nil {
		return nil, err
	}
	return parseDynsecFile(path, strings.TrimRight(text, "\x1a"))
}

// parseDynsecFile refuses a value of the wrong type. Mosquitto skips one, and so
// lets in a client whose "disabled" is the string "true".
func parseDynsecFile(path, text string) (*dynsecFile, error) {
	at := func(offset int64) string {
		return lineOf(path, 1+strings.Count(text[:min(max(int(offset)-1, 0), len(text))], "\n"))
	}
	var file dynsecFile
	err := json.Unmarshal([]byte(text), &file)
	if bad, is := errors.AsType[*json.SyntaxError](err); is {
		return nil, fmt.Errorf("%s: this is not JSON: %w", at(bad.Offset), err)
	} else if bad, is := errors.AsType[*json.UnmarshalTypeError](err); is && bad.Field != "" {
		return nil, fmt.Errorf("%s: %s must be %s", at(bad.Offset), strings.ToLower(bad.Field), describeType(bad.Type))
	} else if err != nil || file.Clients == nil && file.Roles == nil && file.Groups == nil && file.DefaultACLAccess == nil {
		return nil, fmt.Errorf("%s is not a file of the dynamic security plugin, which is an object with clients, groups and roles", path)
	}
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	if key, found := findRepeatedKey(decoder); found {
		return nil, fmt.Errorf("%s: %.40q is in this object twice; delete one", at(decoder.InputOffset()), key)
	}
	if file.DefaultACLAccess == nil {
		file.DefaultACLAccess = new(dynsecDefaults)
	}
	return &file, nil
}

func describeType(t reflect.Type) string {
	switch t.Kind() {
	case reflect.Bool:
		return "true or false, without quotes"
	case reflect.String:
		return "a string"
	case reflect.Slice:
		return "a list"
	case reflect.Struct:
		return "an object"
	}
	return "a whole number, without quotes"
}

// findRepeatedKey reads one value of valid JSON. Of two equal keys Mosquitto takes
// the first and encoding/json the last, which could turn a denial into a grant.
func findRepeatedKey(decoder *json.Decoder) (key string, found bool) {
	start, _ := decoder.Token()
	if _, nested := start.(json.Delim); !nested {
		return "", false
	}
	seen := map[string]bool{}
	for decoder.More() {
		if start == json.Delim('{') {
			token, _ := decoder.Token()
			key, _ = token.(string)
			folded := strings.ToLower(strings.ToUpper(key)) // both readers ignore case
			if seen[folded] {
				return key, true
			}
			seen[folded] = true
		}
		if key, found = findRepeatedKey(decoder); found {
			return key, true
		}
	}
	_, _ = decoder.Token()
	return "", false
}
