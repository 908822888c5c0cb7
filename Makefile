# The objects in pkg/egress are compared byte for byte, so the compiler is fixed.
export BPF2GO_CC ?= clang-14
export BPF2GO_STRIP ?= llvm-strip-14
export BPF2GO_CFLAGS = -O2 -g -mcpu=v3 -Wall -Wextra -Wno-unused-parameter -Werror -I/usr/include/$(shell uname -m)-linux-gnu

generate:
	go generate ./pkg/egress
