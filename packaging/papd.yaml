# papd's configuration. Every key is optional.
# After a change here: systemctl restart papd. Live tasks carry on.
# After a change to a template: papd reload.

# The control socket. papd.socket listens there, so change both, and give
# clients the new path in PAPD_SOCKET.
#socket: /run/papd/papd.sock

# The activity log and the state of live tasks. papd.service can write to
# another place only if a drop-in adds it to ReadWritePaths=.
#state_dir: /var/lib/papd

# NAME.yaml in this directory is the template NAME.
#policy_dir: /etc/papd/policy

# The subtree of the cgroup v2 mount that tasks run in. The default is
# PAPD_CGROUP, which papd.service sets to this value.
#cgroup: system.slice/papd-tasks.service/tasks

# Where Prometheus metrics are served.
#metrics: 127.0.0.1:9737

# false lets users run installed templates only, not --allow or a template file.
#adhoc: true

# The servers that allowed names are looked up at, in turn. The default is the
# nameservers of /etc/resolv.conf.
#dns: {upstreams: ["192.0.2.53:53"]}

# How long the activity log is kept, and how large it may grow. The default keeps everything. For example:
#
# log: {max_age: 90d, max_size: 10GiB}

# Where events are sent; see /usr/share/doc/papd/export.md. For example:
#
# export:
#   siem: {url: "https://collector.example:4318", body: ocsf}

# A corporate proxy, for the TCP of all tasks; see /usr/share/doc/papd/requests.md. For example:
#
# proxy: {url: "http://proxy.corp.example:3128", bypass: ["**.corp.example"]}

# Tool servers and their credentials; see /usr/share/doc/papd/servers.md. For example:
#
# servers:
#   ledger: {command: [/usr/bin/ledger-mcp], egress: ["tcp://10.2.0.5:5432"]}
#   processor: {url: "https://mcp.processor.example/mcp", credential: processor}
# credentials:
#   processor: {file: /etc/papd/secrets/processor, to: [mcp.processor.example]}
