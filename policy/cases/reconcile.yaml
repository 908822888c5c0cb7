# papd policy test policy/cases/reconcile.yaml
# expect is allow, deny, or the reason for a denial.
template: ../templates/reconcile.yaml
cases:
  - {call: read_ledger, args: {ledger: payables}, expect: allow}
  - {call: read_ledger, args: {ledger: payroll}, expect: arguments}
  - {call: open_case, principal: finance-job, at: "2027-01-04T02:00:00Z", expect: allow}
  - {name: a fourth case, call: open_case, calls: 3, expect: max_calls}
  - {name: a case after the report, call: open_case, labels: [protected], expect: ratcheted}
  - {reach: support.processor.example, labels: [protected], expect: deny}
  - {reach: api.model.example, labels: [protected], expect: allow}
