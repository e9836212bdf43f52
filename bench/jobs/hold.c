/* Allocates blocks and keeps them, between two handshakes. Usage: hold BLOCKS. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void *volatile last;

static void handshake(const char *word) {
    puts(word);
    fflush(stdout);
    getchar();
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    handshake("ready");
    for (long i = atol(argv[1]); i > 0; i--) last = malloc(16);
    handshake("done");
}
