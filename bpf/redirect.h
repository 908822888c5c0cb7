// A task's DNS, whichever server it names, goes to the daemon, and so do its
// requests for sub-tasks and tools, and the connections that need more than the
// kernel. The program sees the address that it asked for.
#pragma once

#include "loopback.h"

#define DNS_PORT 53

// The control API and the harness, as seen from inside a task; pkg/client holds the same.
#define API_ADDRESS 0x7f706170 // 127.112.97.112
#define API_PORT 80
#define HARNESS_PORT 81

static __always_inline __be16 port_of(const __u8 port[2])
{
	return *(const __be16 *)port;
}

static __always_inline void read_target(const struct bpf_sock_addr *ctx, bool ipv4, struct endpoint *target)
{
	if (ipv4)
		set_ipv4(target, ctx->user_ip4);
	else
		READ_IPV6(target->address, ctx, user_ip6);
	target->port = ctx->user_port;
	target->protocol = ctx->protocol;
}

static __always_inline void write_target(struct bpf_sock_addr *ctx, bool ipv4, const struct endpoint *target)
{
	if (ipv4) {
		ctx->user_ip4 = target->address[3];
	} else {
		ctx->user_ip6[0] = target->address[0];
		ctx->user_ip6[1] = target->address[1];
		ctx->user_ip6[2] = target->address[2];
		ctx->user_ip6[3] = target->address[3];
	}
	ctx->user_port = target->port;
}

static __always_inline void to_service(struct attempt *attempt, enum service service)
{
	attempt->socket->believed = attempt->peer;
	set_ipv4(&attempt->peer, service_address(attempt->task) | bpf_htonl(service));
	attempt->peer.port = port_of(attempt->task->service_port);
}

// redirect returns true if it turned the peer into one of the daemon's listeners.
static __always_inline bool redirect(struct attempt *attempt)
{
	const struct task *task = attempt->task;
	struct endpoint *peer = &attempt->peer;
	bool ours = peer->protocol == IPPROTO_TCP && is_ipv4(peer) && peer->address[3] == bpf_htonl(API_ADDRESS);
	enum service service = SERVICE_DNS;

	if (ours && peer->port == bpf_htons(API_PORT))
		service = SERVICE_API;
	else if (ours && peer->port == bpf_htons(HARNESS_PORT))
		service = SERVICE_HARNESS;
	else if (peer->port != bpf_htons(DNS_PORT))
		return false;

	if (peer->protocol == IPPROTO_TCP) {
		to_service(attempt, service);
		return true;
	}
	attempt->socket->believed = *peer;
	if (is_ipv4(peer))
		peer->address[3] = bpf_htonl(INADDR_LOOPBACK);
	else
		set_ipv6_loopback(peer->address);
	peer->port = port_of(task->dns_port);
	return true;
}

// was_redirected says whether the peer is where redirect sent this socket.
static __always_inline bool was_redirected(const struct attempt *attempt)
{
	const struct task *task = attempt->task;
	const struct endpoint *peer = &attempt->peer;

	return attempt->socket->believed.port && is_loopback(peer) &&
	       peer->port == port_of(peer->protocol == IPPROTO_TCP ? task->service_port : task->dns_port);
}
