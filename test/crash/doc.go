// Package crash tests what becomes of tasks when the daemon is killed, replaced
// or out of disk, and that ended tasks leave nothing behind. It needs root.
package crash
