"""fetch.py CA_FILE URL [ADDRESS] prints a page, from ADDRESS if that is given."""
import socket
import ssl
import sys
import urllib.request

ca_file, url, *address = sys.argv[1:]
if address:
    resolve = socket.getaddrinfo
    socket.getaddrinfo = lambda _, *rest: resolve(address[0], *rest)
context = ssl.create_default_context(cafile=ca_file)
print(urllib.request.urlopen(url, context=context).read().decode())
