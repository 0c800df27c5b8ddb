/* The least that a monitor could do: open, read and close ten files of each step.
 * Reads the steps' directories on standard input, and prints the mean CPU-seconds of 40 passes,
 * after one that warms it up. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define PASSES 40

static const char *FILES[] = {
    "cpu.stat",      "cpu.pressure", "cpuset.cpus",     "memory.current", "memory.peak",
    "memory.events", "memory.stat",  "memory.pressure", "memory.max",     "memory.high",
};

static double cpu_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

int main(void) {
    static char *paths[100000], directory[4096], data[8192];
    int count = 0;
    while (count < 99990 && scanf("%4095s", directory) == 1)
        for (int file = 0; file < 10; file++) {
            paths[count] = malloc(strlen(directory) + 32);
            sprintf(paths[count++], "%s/%s", directory, FILES[file]);
        }
    double start = 0;
    for (int pass = 0; pass <= PASSES; pass++) {
        if (pass == 1) start = cpu_seconds();
        for (int path = 0; path < count; path++) {
            int descriptor = open(paths[path], O_RDONLY);
            if (descriptor < 0 || read(descriptor, data, sizeof data) <= 0) return 1;
            close(descriptor);
        }
    }
    printf("%.9f\n", (cpu_seconds() - start) / PASSES);
    return 0;
}
