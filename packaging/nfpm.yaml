# build.sh sets the variables and fills STAGE. Paths start at the repository's root.
name: papd
arch: ${ARCH}
platform: linux
version: ${VERSION}
section: net
priority: optional
maintainer: The papd project
license: MIT
description: |
  egress enforcer for AI agents
  papd runs a program as a short-lived task that can reach only what its
  template names, and narrows that in the kernel before the task sees
  protected data. It needs Linux 6.1 or later with cgroup v2.
depends:
  - systemd

contents:
  - {src: "${STAGE}/${ARCH}/papd", dst: /usr/bin/papd, expand: true, file_info: {mode: 0755}}
  - {src: packaging/keep-tasks, dst: /usr/lib/papd/keep-tasks, file_info: {mode: 0755}}
  - {src: packaging/papd.service, dst: /usr/lib/systemd/system/papd.service, file_info: &readable {mode: 0644}}
  - {src: packaging/papd.socket, dst: /usr/lib/systemd/system/papd.socket, file_info: *readable}
  - {src: packaging/papd-tasks.service, dst: /usr/lib/systemd/system/papd-tasks.service, file_info: *readable}
  - {src: packaging/papd.sysusers, dst: /usr/lib/sysusers.d/papd.conf, file_info: *readable}
  - {src: packaging/papd.tmpfiles, dst: /usr/lib/tmpfiles.d/papd.conf, file_info: *readable}
  - {src: packaging/papd.apparmor, dst: /usr/share/papd/apparmor/papd, file_info: *readable}
  - {src: packaging/monitoring/papd.rules.yaml, dst: /usr/share/papd/monitoring/papd.rules.yaml, file_info: *readable}
  - {src: packaging/monitoring/papd.dashboard.json, dst: /usr/share/papd/monitoring/papd.dashboard.json, file_info: *readable}

  - {src: packaging/papd.yaml, dst: /etc/papd/papd.yaml, type: "config|noreplace", file_info: *readable}
  - {src: packaging/papd.needrestart, dst: /etc/needrestart/conf.d/papd.conf, type: "config|noreplace", file_info: *readable}
  # rpm removes only the directories that a package lists.
  - {dst: /etc/papd, type: dir}
  - {dst: /etc/papd/policy, type: dir}
  - {dst: /usr/lib/papd, type: dir}
  - {dst: /usr/share/papd, type: dir}
  - {dst: /usr/share/papd/apparmor, type: dir}
  - {dst: /usr/share/papd/monitoring, type: dir}

  - {dst: /usr/share/doc/papd, type: dir}
  - {src: "docs/*.md", dst: /usr/share/doc/papd/, file_info: *readable}
  - {src: LICENSE, dst: /usr/share/doc/papd/copyright, file_info: *readable}
  - {src: "${STAGE}/man/*.1.gz", dst: /usr/share/man/man1/, expand: true}
  - {src: "${STAGE}/bash", dst: /usr/share/bash-completion/completions/papd, expand: true}
  - {src: "${STAGE}/fish", dst: /usr/share/fish/vendor_completions.d/papd.fish, expand: true}
  - {src: "${STAGE}/zsh", dst: /usr/share/zsh/vendor-completions/_papd, expand: true, packager: deb}
  - {src: "${STAGE}/zsh", dst: /usr/share/zsh/site-functions/_papd, expand: true, packager: rpm}

scripts:
  postinstall: packaging/scripts/postinstall
  preremove: packaging/scripts/preremove
  postremove: packaging/scripts/postremove
