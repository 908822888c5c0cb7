# GitHub's site, API, downloads, and git over HTTPS and SSH. This reaches every
# account there, not only yours.
to:
  - github.com
  - api.github.com
  - codeload.github.com
  - uploads.github.com
  - lfs.github.com
  - raw.githubusercontent.com
  - objects.githubusercontent.com
  - release-assets.githubusercontent.com
  - media.githubusercontent.com
  - github-cloud.githubusercontent.com
  - tcp://github.com:22
  - tcp://ssh.github.com:443
