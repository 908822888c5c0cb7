// Package rules tests the repository against its own conventions.
package rules
