# Lets a browser use the template's TLS rules. It opens nothing itself.
#
# Browsers put a dummy ECH extension in every hello, which can't be told from a
# real one.
allow_ech: true
# What Chromium looks up in the background, whatever page it shows.
quiet:
  - accounts.google.com
  - android.clients.google.com
  - clients*.google.com
  - mtalk.google.com
  - redirector.gvt1.com
  - edgedl.me.gvt1.com
  - clientservices.googleapis.com
  - content-autofill.googleapis.com
  - optimizationguide-pa.googleapis.com
  - safebrowsing.googleapis.com
  - update.googleapis.com
