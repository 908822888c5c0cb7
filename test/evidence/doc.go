// Package evidence tests what a security team is given: the log and its proofs.
package evidence
