// Package bench measures papd beside its peers, interleaved, in the lab. Run it
// with make bench. It asserts no time: it fails only if enforcement was not on.
package bench
