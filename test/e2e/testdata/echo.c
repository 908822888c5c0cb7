// echo NAME sends NAME to port 7 of that host, and prints the reply.
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found;
	char reply[256] = "";

	int failure = getaddrinfo(argv[1], "7", &hints, &found);
	if (failure) {
		fprintf(stderr, "%s: %s\n", argv[1], gai_strerror(failure));
		return 1;
	}
	int fd = socket(found->ai_family, SOCK_STREAM, 0);
	if (connect(fd, found->ai_addr, found->ai_addrlen) || write(fd, argv[1], strlen(argv[1])) < 0 ||
	    read(fd, reply, sizeof(reply) - 1) < 0) {
		perror(argv[1]);
		return 1;
	}
	fputs(reply, stdout);
	return 0;
}
