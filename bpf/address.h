// Addresses, as packets and sockets hold them.
#pragma once

#include "state.h"

#define LOOPBACK_DEVICE 1
#define ETH_P_IP 0x0800
#define ETH_P_IPV6 0x86dd

#define TCP_FLAG_SYN 0x02
#define TCP_FLAG_RST 0x04
#define TCP_FLAG_ACK 0x10
#define TCP_FLAG_URG 0x20

// The verifier wants a context's fields read at constant offsets, which the
// compiler spoils when it merges the reads of two branches.
#define READ_WORD(from, field)                                          \
	({                                                              \
		__u64 word;                                             \
		asm volatile("%0 = *(u32 *)(%1 + %2)"                   \
			     : "=r"(word)                               \
			     : "r"(from), "i"(offsetof(typeof(*from), field))); \
		(__u32) word;                                           \
	})

#define READ_IPV6(to, from, field)                 \
	do {                                       \
		(to)[0] = READ_WORD(from, field[0]); \
		(to)[1] = READ_WORD(from, field[1]); \
		(to)[2] = READ_WORD(from, field[2]); \
		(to)[3] = READ_WORD(from, field[3]); \
	} while (0)

static __always_inline void set_ipv4(struct endpoint *to, __be32 address)
{
	to->address[0] = to->address[1] = 0;
	to->address[2] = bpf_htonl(0xffff);
	to->address[3] = address;
}

static __always_inline void set_ipv6_loopback(__be32 address[4])
{
	address[0] = address[1] = address[2] = 0;
	address[3] = bpf_htonl(1);
}

static __always_inline bool is_ipv4(const struct endpoint *at)
{
	return !(at->address[0] | at->address[1] | (at->address[2] ^ bpf_htonl(0xffff)));
}

static __always_inline bool is_loopback(const struct endpoint *at)
{
	if (is_ipv4(at))
		return bpf_ntohl(at->address[3]) >> 24 == 127;
	return !(at->address[0] | at->address[1] | at->address[2] | (at->address[3] ^ bpf_htonl(1)));
}

// The kernel takes the unspecified address to mean loopback, and so must we.
static __always_inline void specify(struct endpoint *at)
{
	if (at->address[0] | at->address[1] | at->address[3])
		return;
	if (is_ipv4(at))
		at->address[3] = bpf_htonl(INADDR_LOOPBACK);
	else if (!at->address[2])
		at->address[3] = bpf_htonl(1);
}

static __always_inline bool same_endpoint(const struct endpoint *a, const struct endpoint *b)
{
	return !((a->address[0] ^ b->address[0]) | (a->address[1] ^ b->address[1]) |
		 (a->address[2] ^ b->address[2]) | (a->address[3] ^ b->address[3]) | (a->port ^ b->port));
}

// The socket's own view of its two ends, which address translation on the
// host doesn't change.
static __always_inline void socket_peer(const struct bpf_sock *sk, bool ipv4, struct endpoint *peer)
{
	if (ipv4)
		set_ipv4(peer, READ_WORD(sk, dst_ip4));
	else
		READ_IPV6(peer->address, sk, dst_ip6);
	peer->port = sk->dst_port;
	peer->protocol = sk->protocol;
}

static __always_inline void socket_local(const struct bpf_sock *sk, bool ipv4, struct endpoint *local)
{
	if (ipv4)
		set_ipv4(local, READ_WORD(sk, src_ip4));
	else
		READ_IPV6(local->address, sk, src_ip6);
	local->port = bpf_htons(sk->src_port);
	local->protocol = sk->protocol;
}

struct packet {
	struct endpoint source;
	struct endpoint target;
	__u32 payload; // its offset
	__u32 length;  // of the payload
	__u32 seq;
	__u8 flags;
	bool ipv4;
};

// read_network returns the length of the IP header, or zero if it carries
// anything that could send the packet elsewhere than its address says.
static __always_inline __u32 read_network(struct __sk_buff *skb, struct packet *packet)
{
	__be32 ip[10];

	if (skb->protocol == bpf_htons(ETH_P_IP)) {
		if (bpf_skb_load_bytes(skb, 0, ip, 20))
			return 0;
		packet->ipv4 = true;
		set_ipv4(&packet->source, ip[3]);
		set_ipv4(&packet->target, ip[4]);
		packet->target.protocol = ((__u8 *)ip)[9];
		return ((__u8 *)ip)[0] == 0x45 ? 20 : 0;
	}
	if (skb->protocol != bpf_htons(ETH_P_IPV6) || bpf_skb_load_bytes(skb, 0, ip, 40))
		return 0;
	__builtin_memcpy(packet->source.address, &ip[2], 16);
	__builtin_memcpy(packet->target.address, &ip[6], 16);
	packet->target.protocol = ((__u8 *)ip)[6];
	// On the wire a mapped address is no IPv4 address, and must not pass as one.
	if (is_ipv4(&packet->source) || is_ipv4(&packet->target))
		return 0;
	if (packet->target.protocol)
		return 40;

	// BIG TCP adds a hop-by-hop header that holds only a jumbo length.
	if (bpf_skb_load_bytes(skb, 40, ip, 4) || ip[0] != bpf_htonl(IPPROTO_TCP << 24 | 0xc204))
		return 0;
	packet->target.protocol = IPPROTO_TCP;
	return 48;
}

// read_packet returns false for anything but plain TCP or UDP.
static __always_inline bool read_packet(struct __sk_buff *skb, struct packet *packet)
{
	struct {
		__be16 source, target;
		__be32 seq, ack;
		__u8 words, flags;
	} header = {};
	__u32 offset = read_network(skb, packet);
	__u8 protocol = packet->target.protocol;

	if (!offset)
		return false;
	if (protocol == IPPROTO_TCP && !bpf_skb_load_bytes(skb, offset, &header, 14))
		packet->payload = offset + (header.words >> 4) * 4;
	else if (protocol == IPPROTO_UDP && !bpf_skb_load_bytes(skb, offset, &header, 4))
		packet->payload = offset + 8;
	else
		return false;

	packet->source.protocol = protocol;
	packet->source.port = header.source;
	packet->target.port = header.target;
	packet->seq = bpf_ntohl(header.seq);
	packet->flags = header.flags;
	packet->length = skb->len - packet->payload;
	return packet->payload <= skb->len;
}
