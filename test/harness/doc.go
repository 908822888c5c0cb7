// Package harness tests tool mediation end to end: a real daemon, harness and tool
// servers, with the agent in a real task.
package harness
