// Who may call a task: its own graph, the host on a listed port, and over UDP
// any peer that the task itself may send to.
#pragma once

#include "loopback.h"
#include "report.h"

static __always_inline bool may_call(struct __sk_buff *skb, struct attempt *attempt, const struct packet *packet)
{
	if (is_loopback(&attempt->peer)) {
		enum owner owner = find_owner(skb, attempt, &packet->target);

		if (owner == STRANGER)
			return false;
		if (owner == GRAPH || owner == DAEMON || host_may_reach(attempt->task, packet->target.port))
			return !expired(attempt->task);
	}
	return attempt->peer.protocol == IPPROTO_UDP && judge_address(attempt) == GRANTED &&
	       !unmet(attempt->task, attempt->grant.gates);
}

// receive_call judges a SYN or a datagram.
static __always_inline int receive_call(struct __sk_buff *skb, struct attempt *attempt, const struct packet *packet)
{
	attempt->peer = packet->source;
	if (may_call(skb, attempt, packet))
		return PASS;
	// Callers' ports vary, so the event names the port that was called.
	attempt->peer.port = packet->target.port;
	report(attempt, OP_ACCEPT, INBOUND, false, NULL);
	return DROP;
}
