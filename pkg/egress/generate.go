package egress

// The objects are committed, so that building papd needs no C compiler. One
// little-endian object serves amd64 and arm64. `make generate` sets the
// compiler and its flags.
//go:generate go tool bpf2go -target bpfel -output-stem bpf -type named_record -type record -type endpoint -type limit -type reason -type operation -type role -type service -type mark -type process bpf ../../bpf/papd.c
