package admin

import (
	"fmt"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"

	"github.com/heirmq/heirmq/internal/access/tokens"
	"github.com/heirmq/heirmq/internal/api"
)

func TestTheDescriptionHasExactlyTheRoutes(t *testing.T) {
	document, err := openapi3.NewLoader().LoadFromData(description)
	if err != nil {
		t.Fatal(err)
	}
	if err := document.Validate(t.Context()); err != nil {
		t.Fatal(err)
	}
	summarize := func(r route) string {
		return fmt.Sprintf("%s %s, query %q, public %t", r.method, r.path, r.query, r.public)
	}
	unserved := map[string]bool{}
	for path, item := range document.Paths.Map() {
		for method, operation := range item.Operations() {
			described := route{method: method, path: path, public: operation.Security != nil}
			for _, parameter := range operation.Parameters {
				described.query = append(described.query, parameter.Value.Name)
			}
			unserved[summarize(described)] = true
		}
	}
	server := Server{options: Options{Status: func() api.Status { return api.Status{} }}}
	for _, served := range server.allRoutes() {
		if !unserved[summarize(served)] {
			t.Errorf("not described: %s", summarize(served))
		}
		if served.public == tokens.Admin.Covers(served.role) {
			t.Errorf("either public or for a role, not %q: %s", served.role, summarize(served))
		}
		delete(unserved, summarize(served))
	}
	for described := range unserved {
		t.Errorf("not served: %s", described)
	}
}
