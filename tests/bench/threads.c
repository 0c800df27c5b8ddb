/* usage: threads PROCESSES THREADS SECONDS
 * Each thread of each process works that long, and then sleeps until standard input ends. Each
 * process prints its id once all its threads have worked.
 */
#include <err.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static pthread_barrier_t have_worked;
static double seconds;

static void work(void) {
    struct timespec now;
    do clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    while (now.tv_sec + now.tv_nsec / 1e9 < seconds);
    pthread_barrier_wait(&have_worked);
}

static void *worker(void *unused) {
    for (work();;) pause();
    return unused;
}

int main(int count, char **words) {
    if (count != 4) errx(2, "give PROCESSES THREADS SECONDS");
    int threads = atoi(words[2]);
    seconds = atof(words[3]);
    for (int left = atoi(words[1]); --left && fork();) continue;
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 65536);
    pthread_attr_setguardsize(&small, 0);
    pthread_barrier_init(&have_worked, NULL, threads);
    for (pthread_t thread; --threads;)
        if (pthread_create(&thread, &small, worker, NULL)) errx(1, "cannot start a thread");
    work();
    printf("%d\n", getpid());
    fflush(stdout);
    return getchar() != EOF;
}
