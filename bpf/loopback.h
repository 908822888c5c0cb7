// A task's loopback reaches its own graph's sockets and the daemon's. Sockets
// are told apart by the state that they were given at creation.
#pragma once

#include "rules.h"

enum owner {
	NOBODY,
	HOST,
	STRANGER, // another graph, or the daemon's listener for another task
	GRAPH,
	DAEMON,
};

static __always_inline __be32 service_address(const struct task *task)
{
	return *(const __be32 *)task->service_address;
}

// find_socket returns the socket that a packet between the two would reach.
static __always_inline struct bpf_sock *find_socket(void *ctx, const struct endpoint *from,
						    const struct endpoint *to)
{
	struct bpf_sock_tuple tuple = {};
	__u32 size = sizeof(tuple.ipv4);

	if (is_ipv4(to)) {
		tuple.ipv4.saddr = from->address[3];
		tuple.ipv4.daddr = to->address[3];
		tuple.ipv4.sport = from->port;
		tuple.ipv4.dport = to->port;
	} else {
		__builtin_memcpy(tuple.ipv6.saddr, from->address, 16);
		__builtin_memcpy(tuple.ipv6.daddr, to->address, 16);
		tuple.ipv6.sport = from->port;
		tuple.ipv6.dport = to->port;
		size = sizeof(tuple.ipv6);
	}
	if (to->protocol == IPPROTO_TCP)
		return bpf_sk_lookup_tcp(ctx, &tuple, size, BPF_F_CURRENT_NETNS, 0);
	return bpf_sk_lookup_udp(ctx, &tuple, size, BPF_F_CURRENT_NETNS, 0);
}

static __always_inline enum owner owner_of(const struct attempt *attempt, const struct socket_state *other)
{
	const struct task *task;

	if (!other)
		return HOST;
	if (other->role == DNS_SOCKET)
		return other->cgroup == attempt->socket->cgroup ? DAEMON : STRANGER;
	if (other->role == SERVICE_SOCKET) {
		// The address that was called tells the daemon which task calls.
		__be32 called = attempt->peer.address[3] & ~bpf_htonl(SERVICE_BITS);

		return called == service_address(attempt->task) ? DAEMON : STRANGER;
	}
	task = task_of(other);
	return task && task->graph == attempt->task->graph ? GRAPH : STRANGER;
}

// find_owner says whose socket is at the peer, as seen from local.
static __noinline enum owner find_owner(void *ctx, const struct attempt *attempt, const struct endpoint *local)
{
	struct bpf_sock *sk = find_socket(ctx, local, &attempt->peer);
	enum owner owner;

	if (!sk)
		return NOBODY;
	owner = owner_of(attempt, bpf_sk_storage_get(&sockets, sk, NULL, 0));
	bpf_sk_release(sk);
	return owner;
}

static __always_inline enum reason judge_owner(struct attempt *attempt, enum owner owner)
{
	enum reason reason;

	if (owner == GRAPH || owner == DAEMON)
		return expired(attempt->task) ? EXPIRED : OWN_SOCKET;
	if (owner == STRANGER)
		return LOOPBACK;
	reason = judge_address(attempt);
	if (reason != UNLISTED)
		return reason;
	return owner == HOST ? LOOPBACK : NO_SOCKET;
}

// host_may_reach says whether the template lists the port under listen.
static __always_inline bool host_may_reach(const struct task *task, __be16 port)
{
	struct rule_key key = {
		.prefix_bits = KEY_BITS(struct rule_key),
		.owner = task->ruleset,
		.port = port,
	};

	return key.owner && bpf_map_lookup_elem(&rules, &key);
}
