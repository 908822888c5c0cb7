# A nightly job that compares a ledger with a payment processor's report. It may
# ask the processor's support until it is given the label "protected".
ttl: 10m
principals: ["group:finance"]
egress:
  model:     {to: [api.model.example]}
  support:   {to: [support.processor.example]}
  ledger-db: {to: ["tcp://ledger.corp.example:5432"], allow_private: true}
ratchet:
  restricted: {after: [protected], keep: [model, ledger-db]}
files: {write: []}
env: {pass: [TZ]}
