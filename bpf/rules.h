// Which capabilities grant a destination, and whether one of them is live.
#pragma once

#include "address.h"

struct search {
	struct rule_key key;
	const struct endpoint *peer;
	const struct ruleset *ruleset;
	struct grant *grant;
};

static __always_inline void add_rule(struct search *search)
{
	const struct grant *rule = bpf_map_lookup_elem(&rules, &search->key);

	if (!rule)
		return;
	search->grant->address |= rule->address;
	search->grant->name |= rule->name;
	search->grant->gates |= rule->gates;
	search->grant->name_gates |= rule->name_gates;
	search->grant->marks |= rule->marks;
	search->grant->deny |= rule->deny;
	search->grant->quiet |= rule->quiet;
}

// mask_word keeps the first bits of a word, with no branch for the verifier to
// multiply. Any count from -96 to 128 is fine.
static __always_inline __be32 mask_word(__be32 word, __s64 bits)
{
	__s64 below = bits >> 63, above = (32 - bits) >> 63;

	asm volatile("" : "+r"(below), "+r"(above));
	return word & bpf_htonl(((0xffffffff00000000 >> (bits & 63)) | above) & ~below);
}

static long add_prefix_rule(__u64 index, struct search *search)
{
	if (index >= sizeof(search->ruleset->address_bits))
		return 1;
	__s64 bits = search->ruleset->address_bits[index];

	search->key.address_bits = bits;
#pragma unroll
	for (int i = 0; i < 4; i++)
		search->key.address[i] = mask_word(search->peer->address[i], bits - 32 * i);
	add_rule(search);
	return 0;
}

// find_grant joins the template's rules for the peer with those that the task
// learned, from one name or from all (zero).
static __noinline void find_grant(struct attempt *attempt, __u32 name)
{
	struct endpoint peer = attempt->peer;
	struct search search = {
		.key = {
			.prefix_bits = KEY_BITS(struct rule_key),
			.owner = attempt->socket->slot,
			.name = name,
			.address_bits = 128,
			.protocol = peer.protocol,
			.port = peer.port,
		},
		.peer = &peer,
		.grant = &attempt->grant,
	};

	// A host:// rule is stored once, for all of loopback.
	if (is_loopback(&peer))
		set_ipv6_loopback(peer.address);
	attempt->grant = (struct grant){};
	__builtin_memcpy(search.key.address, peer.address, sizeof(peer.address));
	add_rule(&search);

	search.key.owner = attempt->task->ruleset;
	search.key.name = 0;
	if (!search.key.owner)
		return;
	search.ruleset = bpf_map_lookup_elem(&rulesets, &search.key.owner);
	if (search.ruleset)
		bpf_loop(search.ruleset->count, add_prefix_rule, &search, 0);
	else
		attempt->grant.deny = true; // its exceptions are unknown

	if (attempt->at_home || attempt->grant.marks & UNOBSERVED) {
		attempt->grant.address &= ~attempt->task->observed;
		attempt->grant.name &= ~attempt->task->observed;
	}
}

// is_relayed says whether a TCP connection must go to the daemon instead of its peer.
static __always_inline bool is_relayed(const struct grant *grant)
{
	return grant->marks & MEDIATED || (grant->marks & (TUNNELLED | DIRECT)) == TUNNELLED;
}

// unmet returns those of the gates that are still shut.
static __always_inline __u64 unmet(const struct task *task, __u64 gates)
{
	return gates ? gates & *(volatile __u64 *)&task->unmet : 0;
}

static __always_inline __u64 granting(const struct grant *grant)
{
	return grant->address | grant->name;
}

static __always_inline bool expired(const struct task *task)
{
	return bpf_ktime_get_boot_ns() >= task->deadline;
}

// judge_bits is the check that every packet gets.
static __always_inline enum reason judge_bits(const struct task *task, __u64 bits)
{
	if (expired(task))
		return EXPIRED;
	return bits & *(volatile __u64 *)&task->live ? GRANTED : RATCHETED;
}

static __always_inline enum reason judge_address(struct attempt *attempt)
{
	find_grant(attempt, 0);
	if (attempt->grant.deny)
		return DENY_RULE;
	if (attempt->grant.quiet)
		return QUIET;
	if (!granting(&attempt->grant))
		return UNLISTED;
	return judge_bits(attempt->task, granting(&attempt->grant));
}
