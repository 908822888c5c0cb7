# An agent that works on the repository in the working directory. Once it is
# given the label "secrets", only its model is left.
ttl: 2h
presets: [anthropic, github]
ratchet:
  sealed: {after: [secrets], keep: [anthropic]}
env: {pass: [ANTHROPIC_API_KEY]}
limits: {memory: 8G, pids: 2048}
