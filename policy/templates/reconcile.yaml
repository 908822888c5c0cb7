# A nightly job that compares the ledgers with a payment processor's report. Once it
# has seen either, it can't reach the processor, and can post only a typed summary.
# It needs the servers "processor", "ledger" and "chat" in the configuration.
ttl: 10m
principals: ["group:finance"]
egress:
  model:   {to: [api.model.example]}
  support: {to: [support.processor.example]}
tools:
  get_report:  {server: processor, operation: read, label: protected}
  open_case:   {server: processor, operation: create, max_calls: 3}
  read_ledger: {server: ledger, operation: read, label: protected, args: {ledger: {in: [receivables, payables]}}}
  submit_summary:
    store: {status: {in: [matched, mismatched]}, difference: {min: -1e6, max: 1e6, decimals: 2}}
  post_summary:
    server: chat
    remote: post_message
    operation: create
    output: submit_summary
    recipient: "#finance"
    args: {channel: {set: $recipient}, text: {set: $output_text}}
ratchet:
  restricted: {after: [protected], keep: [model, read_ledger, submit_summary, post_summary]}
files: {write: []}
env: {pass: [TZ]}
