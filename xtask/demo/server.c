/* The program that `cargo xtask demo` traces: a server with a bounded cache, which is fine, and an
 * error path that forgets to free its request, which is the leak to find. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { REQUESTS = 10000, CACHE_SLOTS = 256 };

struct request {
    int id;
    char *body;
};

static char *cache[CACHE_SLOTS];

__attribute__((noinline)) char *read_body(int id) {
    char *body = malloc(8192);
    snprintf(body, 8192, "request %d", id);
    return body;
}

__attribute__((noinline)) struct request *parse_request(int id) {
    struct request *request = malloc(sizeof *request);
    request->id = id;
    request->body = read_body(id);
    return request;
}

__attribute__((noinline)) void cache_response(const struct request *request) {
    char **slot = &cache[request->id % CACHE_SLOTS];
    free(*slot);
    *slot = strcpy(malloc(2048), request->body);
}

__attribute__((noinline)) int serve(int id) {
    struct request *request = parse_request(id);
    if (request->id % 5 == 0) return -1;
    cache_response(request);
    free(request->body);
    free(request);
    return 0;
}

int main(void) {
    int rejected = 0;
    for (int id = 0; id < REQUESTS; id++) {
        rejected += serve(id) < 0;
        if (id % 10 == 0) usleep(8000);
    }
    printf("served %d requests and rejected %d\n", REQUESTS - rejected, rejected);
}
