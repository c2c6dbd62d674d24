package admin

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/heirmq/heirmq/internal/api"
)

// maxBodyBytes has room for the largest tags that one client may have.
const maxBodyBytes = 8 << 20

// readBody reads a body that is one JSON value, with no field that Body lacks.
func readBody[Body any](c *call) (body Body, err error) {
	err = c.decode(maxBodyBytes, func(decoder *json.Decoder) error {
		target := &body
		if err := decoder.Decode(&target); err != nil || target != nil {
			return err
		}
		return errors.New("it is null")
	})
	return body, err
}

// decode has read take one value from the body, which must hold nothing more.
func (c *call) decode(maxBytes int64, read func(*json.Decoder) error) error {
	tooLarge := api.Problemf(http.StatusRequestEntityTooLarge, "the body is over this route's limit of %d bytes", maxBytes)
	if c.ContentLength > maxBytes {
		return tooLarge
	}
	// Left to itself, encoding/json would replace the bytes of a name that is not UTF-8.
	text := transform.Chain(unicode.BOMOverride(transform.Nop), encoding.UTF8Validator)
	decoder := json.NewDecoder(transform.NewReader(http.MaxBytesReader(c.out, c.Body, maxBytes), text))
	decoder.DisallowUnknownFields()
	decoder.UseNumber()

	err := read(decoder)
	if err == nil {
		if _, err = decoder.Token(); errors.Is(err, io.EOF) {
			return c.recheck() // a body may be minutes in coming
		} else if err == nil {
			err = errors.New("more follows the first JSON value")
		}
	}
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return tooLarge
	}
	return api.Problemf(http.StatusBadRequest, "the body: %.1000s", describeJSONError(err))
}

func describeJSONError(err error) string {
	if wrong, is := errors.AsType[*json.UnmarshalTypeError](err); is && wrong.Field != "" {
		return wrong.Field + " cannot be a JSON " + wrong.Value
	} else if is {
		return "a JSON " + wrong.Value + " is not what this route takes"
	}
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return "the JSON is missing or cut short"
	case errors.Is(err, encoding.ErrInvalidUTF8):
		return "it is not UTF-8 text"
	}
	return strings.TrimPrefix(err.Error(), "json: ")
}
