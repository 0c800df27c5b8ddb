/* What the jobs of the checks of advice run: `load ACTION [VALUE...]...` does each action in turn.
 * Work is counted in each thread's CPU time, so the host's load hardly changes a job's length.
 *
 *   burn THREADS SECONDS       each thread works that long
 *   bursts COUNT THREADS SECONDS PAUSE
 *   sleep SECONDS
 *   pin                        stay on the present CPU, with all later threads
 *   hold MIB                   take that much memory, and keep it
 *   spike MIB                  take it, and give it back at once
 *   leak MIB                   take that much more each second, for ever
 *   lock FILE                  keep a file in memory
 *   scan FILE PASSES           go over a mapped file, and work for a second after each pass
 *   reread FILE PASSES         the same with read()
 *   sift FILE PASSES MIB       the same, and write that much to a temporary file in each pass
 */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { PAGE = 4096, MIB = 1 << 20, MAX_THREADS = 64 };

static char **arguments;
static char buffer[MIB];

static const char *next_word(void) {
    if (!*arguments) errx(2, "an action lacks a value");
    return *arguments++;
}

static double next_number(void) { return atof(next_word()); }

static double cpu_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static void work(double seconds) {
    for (double end = cpu_seconds() + seconds; cpu_seconds() < end;)
        for (volatile int i = 0; i < 100000; i++) continue;
}

static void *worker(void *seconds) {
    work(*(double *)seconds);
    return NULL;
}

static void burn(int count, double seconds) {
    pthread_t threads[MAX_THREADS];
    if (count > MAX_THREADS) errx(2, "too many threads");
    for (int i = 0; i < count; i++) pthread_create(&threads[i], NULL, worker, &seconds);
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
}

static void *take(size_t size) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE;
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (memory == MAP_FAILED) err(1, "mmap");
    return memory;
}

static int next_file(void) {
    const char *path = next_word();
    int file = open(path, O_RDONLY);
    if (file < 0) err(1, "%s", path);
    return file;
}

static char *map(int file, size_t *size) {
    *size = lseek(file, 0, SEEK_END);
    char *memory = mmap(NULL, *size, PROT_READ, MAP_SHARED, file, 0);
    if (memory == MAP_FAILED) err(1, "mmap");
    return memory;
}

static void append(int mebibytes) {
    static int file;
    if (!file) file = open("/var/tmp", O_TMPFILE | O_WRONLY, 0600);
    while (mebibytes--)
        if (write(file, buffer, MIB) != MIB) err(1, "write");
}

static void read_whole(int file) {
    for (lseek(file, 0, SEEK_SET); read(file, buffer, MIB) > 0;) continue;
}

static void act(const char *action) {
    size_t size;
    if (!strcmp(action, "burn")) {
        int threads = next_number();
        burn(threads, next_number());
    } else if (!strcmp(action, "bursts")) {
        int count = next_number(), threads = next_number();
        for (double seconds = next_number(), pause = next_number(); count--; usleep(pause * 1e6))
            burn(threads, seconds);
    } else if (!strcmp(action, "sleep")) {
        sleep(next_number());
    } else if (!strcmp(action, "pin")) {
        cpu_set_t cpus;
        CPU_ZERO(&cpus);
        CPU_SET(sched_getcpu(), &cpus);
        sched_setaffinity(0, sizeof cpus, &cpus);
    } else if (!strcmp(action, "hold")) {
        take(next_number() * MIB);
    } else if (!strcmp(action, "spike")) {
        size = next_number() * MIB;
        munmap(take(size), size);
    } else if (!strcmp(action, "leak")) {
        for (size = next_number() * MIB; take(size); usleep(700000)) work(0.3);
    } else if (!strcmp(action, "lock")) {
        char *memory = map(next_file(), &size);
        if (mlock(memory, size)) err(1, "mlock");
    } else if (!strcmp(action, "scan")) {
        volatile char *memory = map(next_file(), &size);
        for (int passes = next_number(); passes--; work(1))
            for (size_t at = 0; at < size; at += PAGE) (void)memory[at];
    } else if (!strcmp(action, "reread")) {
        int file = next_file();
        for (int passes = next_number(); passes--; work(1)) read_whole(file);
    } else if (!strcmp(action, "sift")) {
        int file = next_file();
        for (int passes = next_number(), output = next_number(); passes--; work(1)) {
            read_whole(file);
            append(output);
        }
    } else {
        errx(2, "unknown action: %s", action);
    }
}

int main(int count, char **words) {
    if (count < 2) errx(2, "give an action");
    for (arguments = words + 1; *arguments;) act(next_word());
}
