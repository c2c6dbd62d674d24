package accountimport

import (
	"fmt"
	"iter"
	"slices"
	"strings"
	"testing"

	"github.com/heirmq/heirmq/internal/access/account"
	"github.com/heirmq/heirmq/internal/api"
)

func none[T any]() iter.Seq2[T, error] { return func(func(T, error) bool) {} }

func TestBatchesKeepToTheLimitsAndSendRolesFirst(t *testing.T) {
	t.Parallel()
	result := newConversion().Result
	// JSON writes each of these characters as six bytes.
	rules := slices.Repeat([]account.Rule{{Allow: account.Read, Topic: strings.Repeat("<", 1000)}}, 150)
	for i := range 5 {
		result.Roles[fmt.Sprint("role-", i)] = account.Role{Rules: rules}
	}
	for i := range 2*account.MaxBatch + 1 {
		result.Accounts[fmt.Sprint("user-", i)] = account.Account{Hash: hash, Roles: []string{"role-4"}}
	}
	plan, err := result.Compare(none[api.Role](), none[api.Account]())
	if err != nil {
		t.Fatal(err)
	}
	roles, accounts := 0, 0
	for batch := range plan.Batches(false) {
		roles, accounts = roles+len(batch.Roles), accounts+len(batch.Accounts)
		if entries, size := len(batch.Roles)+len(batch.Accounts), encodedSize(batch); entries > account.MaxBatch || size > maxBatchBytes+100 {
			t.Errorf("a batch has %d entries and %d bytes", entries, size)
		}
		if accounts > 0 && roles < len(result.Roles) {
			t.Error("an account comes before a role")
		}
	}
	if roles != len(result.Roles) || accounts != len(result.Accounts) {
		t.Errorf("%d roles and %d accounts are sent", roles, accounts)
	}
}
