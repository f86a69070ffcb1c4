/* Ranks as threads of the test, for collective calls. Only the test's own thread asserts. */
#ifndef MGI_TESTS_RANKS_H
#define MGI_TESTS_RANKS_H

#include "check.h"

#include <pthread.h>
#include <stdio.h>

#define MAX_TEST_RANKS 4

typedef struct rank_call {
    void *context;
    mgi_status_t (*function)(int rank, void *context);
    int rank;
    mgi_status_t status;
    char error[1024];
} rank_call_t;

static inline void *make_rank_call(void *argument)
{
    rank_call_t *call = (rank_call_t *)argument;
    call->status = call->function(call->rank, call->context);
    snprintf(call->error, sizeof(call->error), "%s", call->status < 0 ? mgi_last_error() : "");
    return NULL;
}

/* Runs `function` for every rank at once. Each must give `wanted`, with `words` in its error. */
static inline void on_all_ranks(int count, mgi_status_t (*function)(int rank, void *context),
                                void *context, mgi_status_t wanted, const char *words)
{
    rank_call_t calls[MAX_TEST_RANKS];
    pthread_t threads[MAX_TEST_RANKS];
    for (int rank = count; rank--;) {
        calls[rank].rank = rank;
        calls[rank].context = context;
        calls[rank].function = function;
        if (rank)
            assert_int_equal(pthread_create(&threads[rank], NULL, make_rank_call, &calls[rank]), 0);
        else
            make_rank_call(&calls[0]);
    }
    for (int rank = 1; rank < count; rank++)
        pthread_join(threads[rank], NULL);
    for (int rank = 0; rank < count; rank++) {
        if (calls[rank].status != wanted || (words && !strstr(calls[rank].error, words)))
            fail_msg("rank %d got \"%s\": %s", rank, mgi_status_text(calls[rank].status),
                     calls[rank].error);
    }
}

#endif
