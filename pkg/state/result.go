package state

import (
	"os"
	"strings"
)

// PutResult stores a result, which outlasts its task and a reboot.
func (s *Store) PutResult(id string, result any) error {
	return s.replace("results/"+id+".json", result)
}

// Result reads a stored result.
func (s *Store) Result(id string, into any) error { return s.read("results/"+id+".json", into) }

// RemoveResult forgets a result.
func (s *Store) RemoveResult(id string) error { return s.remove("results/" + id + ".json") }

// Results returns the ids of the stored results.
func (s *Store) Results() (ids []string, err error) {
	entries, err := os.ReadDir(s.path("results"))
	for _, entry := range entries {
		if id, whole := strings.CutSuffix(entry.Name(), ".json"); whole {
			ids = append(ids, id)
		}
	}
	return ids, err
}
