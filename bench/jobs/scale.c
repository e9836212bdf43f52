/* Grows in one dimension between two handshakes, keeping 16-byte blocks.
 * Usage: scale blocks|stacks|threads|processes|seconds N. Its `done` line says how many it kept. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define FRAME __attribute__((noipa, optimize("no-optimize-sibling-calls")))
#define EACH 1000

static void *volatile last;
static pthread_barrier_t together;

FRAME static void hold(long blocks) {
    while (blocks--) last = malloc(16);
}

FRAME static void descend(long path, int depth);
FRAME static void left(long path, int depth) { descend(path, depth); }
FRAME static void right(long path, int depth) { descend(path, depth); }

/* Each `path` is a stack of its own. */
FRAME static void descend(long path, int depth) {
    if (!depth) hold(1);
    else if (path & 1) left(path / 2, depth - 1);
    else right(path / 2, depth - 1);
}

static void *work(void *unused) {
    pthread_barrier_wait(&together);
    hold(EACH);
    return unused;
}

static void threads(long count) {
    pthread_t all[count];
    pthread_barrier_init(&together, NULL, count);
    for (long i = 0; i < count; i++) if (pthread_create(&all[i], NULL, work, NULL)) exit(1);
    for (long i = 0; i < count; i++) pthread_join(all[i], NULL);
}

/* Replaces blocks at random, 20,000 a second, at a thousand stacks. */
static void steady(long seconds) {
    static void *slots[100000];
    for (time_t end = time(NULL) + seconds; time(NULL) < end; usleep(5000)) {
        for (int i = 0; i < 100; i++) {
            long slot = random() % 100000;
            free(slots[slot]);
            descend(slot % 1000, 10);
            slots[slot] = last;
        }
    }
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    long count = atol(argv[2]), kept = count;
    int start[2], forks = !strcmp(argv[1], "processes");
    if (pipe(start)) return 1;
    for (long i = 0; forks && i < count; i++) {
        if (fork()) continue;
        close(start[1]);
        if (read(start[0], &i, 1) == 0) hold(EACH);
        _exit(0);
    }
    dprintf(1, "ready\n");
    getchar();
    close(start[1]);
    if (!strcmp(argv[1], "blocks")) hold(count);
    if (!strcmp(argv[1], "stacks")) for (long i = 0; i < count; i++) descend(i, 20);
    if (!strcmp(argv[1], "threads")) threads(count), kept *= EACH;
    if (!strcmp(argv[1], "seconds")) steady(count), kept = 0;
    if (forks) kept *= EACH;
    while (wait(NULL) > 0) {}
    dprintf(1, "done %ld\n", kept);
    getchar();
}
