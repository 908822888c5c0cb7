//go:build subverted

package harness

// heeded, in this build for tests, takes no notice of the ratchet, to show that the
// network holds by itself.
func (h *harness) heeded() []string { return nil }
