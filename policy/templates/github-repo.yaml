# Works on one GitHub repository, acme/widgets, with a token that the task never sees.
# The configuration needs:
#
#   credentials:
#     github: {file: /etc/papd/secrets/github, to: [github.com, api.github.com], user: x-access-token, env: GH_TOKEN}
ttl: 1h
egress:
  fetch:
    to: github.com
    methods: [GET, POST]
    paths:
      - /acme/widgets.git/info/refs?service=git-upload-pack
      - /acme/widgets.git/git-upload-pack
    credential: github
  # Leave this one out to refuse pushes.
  push:
    to: github.com
    methods: [GET, POST]
    paths:
      - /acme/widgets.git/info/refs?service=git-receive-pack
      - /acme/widgets.git/git-receive-pack
    credential: github
  api-read:
    to: api.github.com
    methods: GET
    paths: /repos/acme/widgets/**
    credential: github
  # Not /graphql, where the body says which repository a request is about.
  api-write:
    to: api.github.com
    methods: POST
    paths: [/repos/acme/widgets/pulls, /repos/acme/widgets/issues/*/comments]
    credential: github
