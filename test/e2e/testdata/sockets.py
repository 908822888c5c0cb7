"""sockets.py ADDRESS... tries port 7 of each address in several ways, and prints how each went."""
import errno
import socket
import sys


def connected(sock, peer):
    sock.connect(peer)
    sock.send(b"ping")


def unconnected(sock, peer):
    sock.sendto(b"ping", peer)


for address in sys.argv[1:]:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    for kind, send in (socket.SOCK_STREAM, connected), (socket.SOCK_DGRAM, connected), (socket.SOCK_DGRAM, unconnected):
        with socket.socket(family, kind) as sock:
            sock.settimeout(30)
            try:
                send(sock, (address, 7))
                print(sock.recv(4).decode())
            except OSError as error:
                print(errno.errorcode.get(error.errno, error))
