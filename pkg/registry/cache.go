package registry

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/papd/papd/pkg/policy"
)

// cacheLayout changes whenever the same settings would give another answer.
const cacheLayout = 1

// A cache is the path of one saved answer, or "" if there is nowhere to save
// it. A cache that fails costs only time, so its errors are dropped.
type cache string

type saved struct {
	Registry policy.Registry  `json:"registry"`
	Files    map[string]stamp `json:"files"`
}

// A stamp tells versions of a file apart. A missing file's is zero.
type stamp struct {
	Size     int64  `json:"size"`
	Modified int64  `json:"modified"`
	Inode    uint64 `json:"inode"`
}

func stampOf(path string) stamp {
	var s syscall.Stat_t
	if syscall.Stat(path, &s) != nil {
		return stamp{}
	}
	return stamp{s.Size, s.Mtim.Nano(), s.Ino}
}

func cacheFor(preset string, q *inquiry) cache {
	base, err := os.UserCacheDir()
	if err != nil {
		return ""
	}
	// sudo can leave HOME as the invoking user's, and root neither trusts
	// that directory nor litters it.
	var s syscall.Stat_t
	if syscall.Stat(base, &s) != nil && syscall.Stat(filepath.Dir(base), &s) != nil || int(s.Uid) != os.Geteuid() {
		return ""
	}
	key := sha256.Sum256(fmt.Appendf(nil, "%d %v %q %q", cacheLayout, q.who, q.programs, q.environ()))
	return cache(filepath.Join(base, "papd", fmt.Sprintf("%s-%x.json", preset, key[:16])))
}

func (c cache) load() (policy.Registry, bool) {
	var s saved
	text, err := os.ReadFile(string(c))
	if err != nil || json.Unmarshal(text, &s) != nil {
		return policy.Registry{}, false
	}
	for path, was := range s.Files {
		if stampOf(path) != was {
			return policy.Registry{}, false
		}
	}
	return s.Registry, len(s.Files) > 0
}

func (c cache) store(q *inquiry) {
	// A file written while the tool ran, or within a tick of the file system's
	// clock before, might change without its stamp changing from what is saved.
	const tick = 20 * time.Millisecond
	s := saved{Registry: q.found, Files: map[string]stamp{}}
	for _, path := range q.files {
		s.Files[path] = stampOf(path)
		if s.Files[path].Modified > q.started.Add(-tick).UnixNano() {
			return
		}
	}
	dir := filepath.Dir(string(c))
	if c == "" || os.MkdirAll(dir, 0o700) != nil {
		return
	}
	f, err := os.CreateTemp(dir, "new-")
	if err != nil {
		return
	}
	err = json.NewEncoder(f).Encode(s)
	if f.Close() != nil || err != nil || os.Rename(f.Name(), string(c)) != nil {
		_ = os.Remove(f.Name())
	}
}
