// Package vm holds the tests that need an emulated machine. The script run,
// beside them, builds them with the tag "guest" and boots it.
//
// This package is not promised to importers.
package vm
