package api

import (
	"slices"

	"github.com/heirmq/heirmq/internal/connector/definition"
)

// DecodeBridge reads the body of a PUT for the bridge of that id, and checks only names and types.
func DecodeBridge(id string, body *definition.Value) (definition.Bridge, error) {
	return decodeConnector[definition.Bridge, Bridge](id, body)
}

// decodeConnector also takes an answer that is sent back, and passes over what that adds to the
// definition. In any other body those names are slips, such as client for client-id.
func decodeConnector[Definition, Answer any](id string, body *definition.Value) (defined Definition, _ error) {
	if body.Item("state") != nil {
		own, shown := definition.Fields[Definition](), definition.Fields[Answer]()
		body.Items = slices.DeleteFunc(body.Items, func(field *definition.Value) bool {
			return slices.Contains(shown, field.Name) && !slices.Contains(own, field.Name)
		})
	}
	if err := body.Identify(id); err != nil {
		return defined, err
	}
	err := definition.Decode(body, &defined)
	return defined, err
}
