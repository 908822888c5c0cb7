//go:build !subverted

package harness

// heeded returns the labels that decisions go by. It needs mu.
func (h *harness) heeded() []string { return h.labels }
