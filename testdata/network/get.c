// get HOST: succeed if its port 80 answers a request.
#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

int main(int argc, char **argv) {
	struct addrinfo *to, hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_ADDRCONFIG};
	if (argc != 2 || getaddrinfo(argv[1], "80", &hints, &to))
		return 1;
	char request[] = "GET / HTTP/1.0\r\n\r\n", reply;
	int conn = socket(to->ai_family, SOCK_STREAM, 0);
	return connect(conn, to->ai_addr, to->ai_addrlen) || write(conn, request, sizeof request - 1) < 0 || read(conn, &reply, 1) != 1;
}
