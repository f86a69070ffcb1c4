/* Fork detection. A forked child has none of MGI's threads, and must not act for its parent. */
#ifndef MGI_BASE_FORK_H
#define MGI_BASE_FORK_H

#include "base/status.h"

#include <pthread.h>
#include <stdbool.h>

/* Incremented in a forked child before any other MGI code runs. Objects keep a copy. */
extern uint32_t mgi_fork_depth;

static inline bool mgi_is_inherited(uint32_t fork_depth)
{
    return fork_depth != mgi_fork_depth;
}

static inline mgi_status_t mgi_check_not_inherited(uint32_t fork_depth)
{
    return mgi_is_inherited(fork_depth)
               ? mgi_fail(MGI_ERR_INVALID,
                          "the handle was made before fork(), and belongs to the parent process; "
                          "use it there, or make a new group in the child")
               : MGI_OK;
}

/* Runs a function in each forked child, such as one that resets a static mutex. */
#define MGI_AFTER_FORK(function)                                                                   \
    __attribute__((constructor)) static void function##_after_fork(void)                           \
    {                                                                                              \
        pthread_atfork(NULL, NULL, function);                                                      \
    }                                                                                              \
    _Static_assert(1, "a semicolon follows")

#endif
