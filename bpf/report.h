// What the programs tell the daemon: decisions, and which flows are open.
#pragma once

#include "rules.h"

// Once the ring is half full, a task with this many records unread adds no
// more, so that a flood costs only the flooding task its records.
#define FAIR_BACKLOG 64

enum operation {
	OP_CONNECT,
	OP_SEND,
	OP_ACCEPT,
	OP_SOCKET,
	OP_CLOSE, // no decision yet: the daemon counts it if it finds the socket
	OP_HOLD,  // no decision either: the flow waits for a transition
};

struct record {
	__u64 time; // on CLOCK_BOOTTIME
	__u64 cgroup;
	__u32 slot;
	__u32 version;
	__u8 operation;
	__u8 reason;
	bool destroy; // a dropped packet alone would leave the program waiting
	__u8 unused[5];
	struct flow flow; // for OP_HOLD, its grant holds the gates
};

struct named_record {
	struct record record;
	__u8 name[MAX_NAME + 1];
};

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, RING_BYTES);
} records SEC(".maps");

static __always_inline bool has_room(const struct task *task)
{
	return (__s32)((__u32)task->records_written - task->records_read) < FAIR_BACKLOG ||
	       bpf_ringbuf_query(&records, BPF_RB_AVAIL_DATA) < RING_BYTES / 2;
}

static __always_inline void submit(struct record *record, struct attempt *attempt, __u8 operation, __u8 reason,
				   bool destroy)
{
	record->time = bpf_ktime_get_boot_ns();
	record->cgroup = attempt->socket->cgroup;
	record->slot = attempt->socket->slot;
	record->version = attempt->task->version;
	record->operation = operation;
	record->reason = reason;
	record->destroy = destroy;
	record->flow = attempt->socket->flow;
	record->flow.intended = attempt->peer;
	record->flow.grant = operation == OP_HOLD ? attempt->grant.gates : granting(&attempt->grant);
	bpf_ringbuf_submit(record, 0);
	__sync_fetch_and_add(&attempt->task->records_written, 1);
	attempt->socket->doomed |= destroy;
}

// report counts a decision and records it. name is a refused server name, or NULL.
static __noinline void report(struct attempt *attempt, __u32 operation, __u64 reason, bool destroy, const __u8 *name)
{
	struct task *task = attempt->task;
	struct named_record *named;
	struct record *record;

	if (reason == GRANTED && task->observed && !(granting(&attempt->grant) & task->live & ~task->observed))
		reason = WOULD_DENY;
	if (reason >= REASONS)
		return;
	if (operation < OP_CLOSE)
		__sync_fetch_and_add(&task->decisions[reason], 1);

	if (has_room(task)) {
		if (name && (named = bpf_ringbuf_reserve(&records, sizeof(*named), 0))) {
			__builtin_memcpy(named->name, __builtin_assume_aligned(name, 2), sizeof(named->name));
			submit(&named->record, attempt, operation, reason, destroy);
			return;
		}
		if ((record = bpf_ringbuf_reserve(&records, sizeof(*record), 0))) {
			submit(record, attempt, operation, reason, destroy);
			return;
		}
	}
	if (operation < OP_CLOSE)
		__sync_fetch_and_add(&task->records_lost, 1);
}

// hold asks the daemon for the transitions that a packet waits for. It asks again
// with each one that is sent, so a lost record only delays.
static __always_inline int hold(struct attempt *attempt, __u64 gates)
{
	attempt->grant.gates = gates;
	report(attempt, OP_HOLD, NO_VERDICT, false, NULL);
	return DROP;
}

static __always_inline void flow_key_of(const struct socket_state *socket, __u64 cookie, struct flow_key *key)
{
	__be64 both[2] = { bpf_cpu_to_be64(socket->cgroup), bpf_cpu_to_be64(cookie) };

	key->prefix_bits = KEY_BITS(struct flow_key);
	__builtin_memcpy(key->cgroup, &both[0], 8);
	__builtin_memcpy(key->cookie, &both[1], 8);
}

// track lists the socket's flow, where a transition finds it. A flow that
// can't be listed must not start.
static __noinline bool track(struct attempt *attempt)
{
	struct flow *flow = &attempt->socket->flow;
	struct flow_key key;
	bool listed;

	flow_key_of(attempt->socket, flow->cookie, &key);
	listed = bpf_map_lookup_elem(&flows, &key);
	if (!listed && attempt->task->open_flows >= MAX_FLOWS)
		return false;
	if (bpf_map_update_elem(&flows, &key, flow, BPF_ANY))
		return false;
	if (!listed)
		__sync_fetch_and_add(&attempt->task->open_flows, 1);
	return true;
}

// retrack updates a listed flow whose hello has narrowed it. The exchange is a
// barrier: a transition sees the new grant, or the flow then sees the transition.
static __noinline bool retrack(struct attempt *attempt)
{
	const struct flow *flow = &attempt->socket->flow;
	struct flow_key key;
	struct flow *listed;

	flow_key_of(attempt->socket, flow->cookie, &key);
	listed = bpf_map_lookup_elem(&flows, &key);
	if (!listed)
		return false;
	listed->name = flow->name;
	__sync_lock_test_and_set(&listed->grant, flow->grant);
	return true;
}

static __always_inline void untrack(struct socket_state *socket, __u64 cookie)
{
	struct task *task = task_of(socket);
	struct flow_key key;

	flow_key_of(socket, cookie, &key);
	if (!bpf_map_delete_elem(&flows, &key) && task)
		__sync_fetch_and_add(&task->open_flows, -1);
}

// describe fills in the socket's flow for the attempt's peer.
static __always_inline void describe(struct __sk_buff *skb, const struct bpf_sock *sk, struct attempt *attempt)
{
	struct flow *flow = &attempt->socket->flow;

	flow->cookie = bpf_get_socket_cookie(skb);
	flow->device = sk->bound_dev_if;
	flow->peer = flow->intended = attempt->peer;
	flow->grant = granting(&attempt->grant);
	flow->name = 0;
	socket_local(sk, is_ipv4(&attempt->peer), &flow->local);
}

// note_caller tells the daemon who is behind a call to it, and what for.
static __noinline bool note_caller(const struct attempt *attempt, const struct endpoint *local)
{
	struct caller caller = { attempt->socket->flow.process, attempt->peer, attempt->grant.marks };
	struct caller_key key = {
		.slot = attempt->socket->slot,
		.address = local->protocol == IPPROTO_TCP ? local->address[3] : 0,
		.port = bpf_ntohs(local->port),
		.protocol = local->protocol,
	};

	return !bpf_map_update_elem(&callers, &key, &caller, BPF_ANY);
}
