// The TLS ClientHello, read as a stream: it may be cut anywhere, into segments
// and into records, and nothing counts until its last byte has been seen.
//
// Reading goes on for a while after the first hello, because a server may ask
// for a second, which must name the same server. Every byte that steers the
// reader is kept in a trail, because a retransmission can differ from the
// original when the task sends from pages that it still owns.
#pragma once

#include "address.h"

#define MAX_HELLO 32768
#define MAX_TRAIL 768
// More early data than any server skips while it waits for a second hello.
#define WATCHED_DATA (128 << 10)
#define MAX_WATCHED (1 << 24) // a trail entry has 24 bits for the offset

#define RECORD_FIRST 20
#define RECORD_HANDSHAKE 22
#define RECORD_DATA 23
#define RECORD_LAST 24
#define CLIENT_HELLO 1
#define VERSION_AND_RANDOM 34
#define EXTENSION_SERVER_NAME 0
#define EXTENSION_ECH 0xfe0d
#define EXTENSION_ESNI 0xffce

// The number that is being read.
enum field {
	MESSAGE_TYPE,
	MESSAGE_LENGTH,
	SESSION_LENGTH,
	CIPHERS_LENGTH,
	COMPRESSION_LENGTH,
	EXTENSIONS_LENGTH,
	EXTENSION_TYPE,
	EXTENSION_LENGTH,
	LIST_LENGTH,
	NAME_TYPE_AND_LENGTH,
	NAME_BYTE,
};

// The zero value is ready for the first byte of a connection.
struct hello {
	__u32 offset; // of the next byte, in the stream
	__u32 data;   // application bytes passed

	__u32 record_left;
	__u32 record_header; // its bytes so far
	__u32 record_type;

	__u32 message_left;
	__u32 skip; // bytes to pass before the field
	__u32 field;
	__u32 field_width;
	__u32 field_read;
	__u32 number;
	__u32 extension;
	__u32 name_left;
	__u32 name_read;

	__u32 fault;  // an enum reason
	__u32 hellos; // read to their end
	__u32 names;  // read to their end
	bool ech;
	bool done;
	bool granted; // the connection has been reported as allowed
	bool unused;

	struct name_key key;
	__u32 trail_length;
	__u32 trail[MAX_TRAIL]; // offset << 8 | byte
};

struct {
	__uint(type, BPF_MAP_TYPE_SK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct hello);
} hellos SEC(".maps");

// A segment is the part of the stream that one packet holds.
struct segment {
	struct __sk_buff *skb;
	struct hello *hello;
	__u32 payload; // where it begins in the packet
	__u32 start;
	__u32 end;
};

static __always_inline __u32 min(__u32 a, __u32 b)
{
	return a < b ? a : b;
}

static __always_inline void expect(struct hello *hello, __u32 skip, enum field field, __u32 width)
{
	hello->skip = skip;
	hello->field = field;
	hello->field_width = width;
}

static __always_inline void require(struct hello *hello, bool condition)
{
	if (!condition)
		hello->fault = BAD_HELLO;
}

// After a hello, what is no hello ends the watch: a server that was waiting for
// a second one gives up on it.
static __always_inline void something_else(struct hello *hello)
{
	hello->done = true;
	require(hello, hello->hellos);
}

static __always_inline void read_name_byte(struct hello *hello, __u8 byte)
{
	__u64 at = hello->name_read++;
	bool last = !--hello->name_left;

	if (byte >= 'A' && byte <= 'Z')
		byte += 'a' - 'A';
	// A zero byte would pass for the padding of a shorter name.
	if (!byte || at > MAX_NAME) {
		hello->fault = SERVER_NAME;
		return;
	}
	if (last && byte == '.')
		byte = 0;

	if (!hello->hellos)
		hello->key.name[at] = byte;
	else if (hello->key.name[at] != byte || (last && at < MAX_NAME && hello->key.name[at + 1]))
		hello->fault = SERVER_NAME;

	if (last) {
		hello->names++;
		expect(hello, 0, EXTENSION_TYPE, 2);
	}
}

static __always_inline void read_extension_length(struct hello *hello, __u32 length)
{
	if (hello->extension == EXTENSION_ECH || hello->extension == EXTENSION_ESNI)
		hello->ech = true;
	if (hello->extension != EXTENSION_SERVER_NAME) {
		expect(hello, length, EXTENSION_TYPE, 2);
		return;
	}
	// One list of one name, so that no server can choose another than we did.
	require(hello, hello->names == hello->hellos && length > 5);
	hello->name_left = length - 5;
	hello->name_read = 0;
	expect(hello, 0, LIST_LENGTH, 2);
}

static __always_inline void read_field(struct hello *hello, __u32 number)
{
	switch (hello->field) {
	case MESSAGE_TYPE:
		if (number != CLIENT_HELLO)
			something_else(hello);
		expect(hello, 0, MESSAGE_LENGTH, 3);
		break;
	case MESSAGE_LENGTH:
		// Later on, this may be an encrypted message that merely looks like a hello.
		require(hello, hello->hellos || number <= MAX_HELLO);
		hello->message_left = number;
		expect(hello, VERSION_AND_RANDOM, SESSION_LENGTH, 1);
		break;
	case SESSION_LENGTH:
		expect(hello, number, CIPHERS_LENGTH, 2);
		break;
	case CIPHERS_LENGTH:
		expect(hello, number, COMPRESSION_LENGTH, 1);
		break;
	case COMPRESSION_LENGTH:
		expect(hello, number, EXTENSIONS_LENGTH, 2);
		break;
	case EXTENSIONS_LENGTH:
		require(hello, number == hello->message_left);
		expect(hello, 0, EXTENSION_TYPE, 2);
		break;
	case EXTENSION_TYPE:
		hello->extension = number;
		expect(hello, 0, EXTENSION_LENGTH, 2);
		break;
	case EXTENSION_LENGTH:
		read_extension_length(hello, number);
		break;
	case LIST_LENGTH:
		require(hello, number == hello->name_left + 3);
		expect(hello, 0, NAME_TYPE_AND_LENGTH, 3);
		break;
	case NAME_TYPE_AND_LENGTH: // a host name's type is zero
		require(hello, number == hello->name_left);
		expect(hello, 0, NAME_BYTE, 1);
		break;
	default:
		read_name_byte(hello, number);
	}
}

static __always_inline void read_message_byte(struct hello *hello, __u8 byte)
{
	__u32 number = hello->number << 8 | byte;

	hello->record_left--;
	hello->message_left--;
	hello->number = number;
	if (++hello->field_read < hello->field_width)
		return;
	hello->number = hello->field_read = 0;
	read_field(hello, number);
}

static __always_inline void read_record_header(struct hello *hello, __u8 byte)
{
	switch (hello->record_header++) {
	case 0:
		hello->record_type = byte;
		if (byte < RECORD_FIRST || byte > RECORD_LAST || (!hello->hellos && byte != RECORD_HANDSHAKE))
			something_else(hello);
		break;
	case 1:
		require(hello, hello->hellos || byte == 3);
		break;
	case 3:
		hello->record_left = byte << 8;
		break;
	case 4:
		hello->record_left |= byte;
		hello->record_header = 0;
	}
}

static __always_inline void end_message(struct hello *hello)
{
	if (hello->fault || hello->field <= MESSAGE_LENGTH || hello->message_left)
		return;
	if (hello->skip || hello->field_read || (hello->field != EXTENSION_TYPE && hello->field != EXTENSIONS_LENGTH))
		hello->fault = BAD_HELLO;
	else if (hello->names == hello->hellos)
		hello->fault = NO_SERVER_NAME;
	else
		hello->done = ++hello->hellos == 2;
	expect(hello, 0, MESSAGE_TYPE, 1);
}

// advance takes one byte, or one run of bytes that don't matter, of which
// available are at hand. It is global so that the verifier checks it once.
__noinline int advance(struct hello *hello, __u32 byte, __u32 available)
{
	if (!hello)
		return 0;
	bool in_header = hello->record_header || !hello->record_left;
	__u32 run = min(available, hello->record_left);
	__u64 kept = hello->trail_length;

	if (!in_header && hello->record_type != RECORD_HANDSHAKE) {
		hello->offset += run;
		hello->record_left -= run;
		hello->data += hello->record_type == RECORD_DATA ? run : 0;
		hello->done = hello->data > WATCHED_DATA;
		return 0;
	}
	if (!in_header && hello->skip) {
		run = min(run, min(hello->skip, hello->message_left));
		hello->offset += run;
		hello->record_left -= run;
		hello->message_left -= run;
		hello->skip -= run;
		end_message(hello);
		return 0;
	}

	if (kept < MAX_TRAIL) {
		hello->trail[kept] = hello->offset << 8 | (__u8)byte;
		hello->trail_length++;
	} else {
		// Many small records of data are ordinary; so intricate a hello is not.
		require(hello, in_header);
	}
	hello->offset++;
	if (in_header) {
		read_record_header(hello, byte);
		return 0;
	}
	read_message_byte(hello, byte);
	end_message(hello);
	return 0;
}

static __always_inline int byte_at(const struct segment *segment, __u32 offset)
{
	__u8 byte;

	if (bpf_skb_load_bytes(segment->skb, segment->payload + offset - segment->start, &byte, 1))
		return -1;
	return byte;
}

static __always_inline bool wants_more(const struct segment *segment)
{
	const struct hello *hello = segment->hello;

	return !hello->fault && !hello->done && hello->offset < segment->end;
}

// One load serves an extension's header and the leap over its body.
static long read_step(__u64 index, struct segment *segment)
{
	struct hello *hello = segment->hello;
	__u32 first = hello->offset;
	__u8 window[8] = {};
	__u64 last = min(segment->end - first, sizeof(window)) - 1;

	if (!wants_more(segment))
		return 1;
	asm volatile("" : "+r"(last)); // or the mask, which the verifier needs, is optimised away
	require(hello, first < MAX_WATCHED - sizeof(window) &&
			       !bpf_skb_load_bytes(segment->skb, segment->payload + first - segment->start, window,
						   (last & (sizeof(window) - 1)) + 1));
#pragma unroll
	for (__u32 i = 0; i < sizeof(window); i++) {
		if (!wants_more(segment) || hello->offset != first + i)
			break;
		advance(hello, window[i], segment->end - hello->offset);
	}
	return 0;
}

static long compare_step(__u64 index, struct segment *segment)
{
	if (index >= MAX_TRAIL)
		return 1;
	__u32 entry = segment->hello->trail[index];
	__u32 offset = entry >> 8;

	if (offset >= segment->start && offset < segment->end)
		require(segment->hello, byte_at(segment, offset) == (__u8)entry);
	return 0;
}

// read_hello takes in an outgoing packet, leaving what it found in the hello.
static __always_inline void read_hello(struct segment *segment, bool urgent)
{
	struct hello *hello = segment->hello;

	if (segment->start < hello->offset) {
		// A receiver takes an urgent byte out of the stream, and so would
		// read another hello than we did.
		require(hello, !urgent);
		bpf_loop(hello->trail_length, compare_step, segment, 0);
	}
	if (hello->done)
		return;
	require(hello, !urgent && segment->start <= hello->offset);
	bpf_loop(segment->end - segment->start, read_step, segment, 0);
}
