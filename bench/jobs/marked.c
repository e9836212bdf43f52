/* Enters and leaves an op, and nothing else. Usage: marked OPS. Prints the seconds in the loop. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "../../markers/trace_op.h"

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (long i = atol(argv[1]); i > 0; i--) {
        TRACE_OP("step");
    }
    clock_gettime(CLOCK_MONOTONIC, &end);
    printf("seconds %.6f\n", end.tv_sec - start.tv_sec + (end.tv_nsec - start.tv_nsec) / 1e9);
}
