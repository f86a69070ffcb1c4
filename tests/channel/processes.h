/*
 * Ranks as processes, since CUDA IPC cannot join threads. The test's own process is rank 0, and
 * makes calls in the others. They are its forks, so functions have the same addresses there.
 */
#ifndef MGI_TESTS_PROCESSES_H
#define MGI_TESTS_PROCESSES_H

#include <mgi/mgi.h>

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SUITE_RANKS 3

typedef mgi_status_t rank_function_t(int rank, void *context);

/* Otherwise ranks are threads, and all calls are made in the test's process. */
extern bool as_processes;

/* The first rank of this process. */
extern int own_rank;

/* Zeroed, and at the same address in the processes that start afterwards. It is never freed. */
void *map_shared(size_t bytes);

/* Call it before any thread starts or CUDA is loaded. */
void processes_start(void);

/* Returns how many of them failed. */
int processes_end(void);

/*
 * Calls `function` in the rank's process, with the test's MGI_ variables, and passes on its last
 * error. `context` is copied there and back; or if `bytes` is 0, lies in shared memory.
 */
mgi_status_t on_rank(int rank, rank_function_t *function, void *context, size_t bytes);

#ifdef __cplusplus
}
#endif

#endif
