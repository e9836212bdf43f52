/* Runs a job in turns. Usage: turns CPU. Build: cc -O2 -DJOB='"jobs/churn.c"' turns.c
 * Each line of stdin is the size of one turn, for which the job's own `main` is called. */
#define _GNU_SOURCE
#include <sched.h>

#define main job
#include JOB
#undef main

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(atoi(argv[1]), &cpus);
    if (sched_setaffinity(0, sizeof cpus, &cpus)) return 1;
    char size[32];
    while (fgets(size, sizeof size, stdin)) {
        job(2, (char *[]){argv[0], size, NULL});
        fflush(stdout);
    }
}
