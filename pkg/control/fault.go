//go:build !subverted

package control

// fault marks a step of a transition at which a build for tests can fail.
func fault(string) error { return nil }
