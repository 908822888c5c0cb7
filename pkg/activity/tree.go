package activity

import (
	"crypto/sha256"
	"math/bits"
	"slices"

	"golang.org/x/mod/sumdb/tlog"
)

// A tree is as much of an RFC 6962 Merkle tree as it takes to grow it: the root
// of each complete subtree, largest first. So it goes on without the records
// that retention has removed.
type tree struct {
	Size  uint64      `json:"size"`
	Peaks []tlog.Hash `json:"peaks"`
}

// unknownTree stands in for records whose hashes are lost.
func unknownTree(size uint64) tree {
	return tree{size, make([]tlog.Hash, bits.OnesCount64(size))}
}

func (t tree) wellFormed() bool { return len(t.Peaks) == bits.OnesCount64(t.Size) }

func (t tree) clone() tree { return tree{t.Size, slices.Clone(t.Peaks)} }

func (t *tree) add(hash tlog.Hash) {
	for range bits.TrailingZeros64(^t.Size) {
		last := len(t.Peaks) - 1
		hash, t.Peaks = tlog.NodeHash(t.Peaks[last], hash), t.Peaks[:last]
	}
	t.Size, t.Peaks = t.Size+1, append(t.Peaks, hash)
}

func (t tree) root() tlog.Hash {
	if t.Size == 0 {
		return sha256.Sum256(nil)
	}
	hash := t.Peaks[len(t.Peaks)-1]
	for _, peak := range slices.Backward(t.Peaks[:len(t.Peaks)-1]) {
		hash = tlog.NodeHash(peak, hash)
	}
	return hash
}
