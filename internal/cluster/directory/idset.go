package directory

import "github.com/tidwall/btree"

// An idSet has client ids. They leave it in order, so that a simulation can be repeated.
type idSet struct{ ids btree.Set[string] }

func (s *idSet) add(id string)      { s.ids.Insert(id) }
func (s *idSet) remove(id string)   { s.ids.Delete(id) }
func (s *idSet) has(id string) bool { return s.ids.Contains(id) }
func (s *idSet) len() int           { return s.ids.Len() }

func (s *idSet) take(most int) (taken []string) {
	for len(taken) < most && s.ids.Len() > 0 {
		id, _ := s.ids.PopMin()
		taken = append(taken, id)
	}
	return taken
}
