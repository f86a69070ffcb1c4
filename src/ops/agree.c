/* Small collectives over the control connections. Each begins by exchanging statuses. */
#include "ops/context.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The first message of every collective. A contribution that fits `payload` needs no other. */
typedef struct round {
    int64_t status;
    char payload[248];
} round_t;

int mgi_status_severity(int status)
{
    return status == MGI_OK              ? 0
           : status == MGI_ERR_CANCELLED ? 1
           : status == MGI_ERR_NO_MEMORY ? 2
                                         : 3;
}

/* After a rank was lost or timed out, a further round would fail too. */
static mgi_status_t all_gather(mgi_context_t *context, const void *own, size_t bytes, void *all)
{
    const mgi_status_t status = mgi_collective_gather(&context->collective, own, bytes, all);
    context->failure_is_agreed |= status != MGI_OK;
    return status;
}

/* Broadcasts a rank's error text in pieces, as there may be no memory for all ranks' texts. */
static mgi_status_t broadcast_text(mgi_context_t *context, int rank, char *text, round_t *rounds)
{
    for (size_t at = 0; at + sizeof(round_t) <= MGI_ERROR_BYTES; at += sizeof(round_t)) {
        MGI_TRY(all_gather(context, text + at, sizeof(round_t), rounds));
        memcpy(text + at, &rounds[rank], sizeof(round_t));
        if (memchr(text + at, 0, sizeof(round_t)))
            break;
    }
    text[MGI_ERROR_BYTES - 1] = 0;
    return MGI_OK;
}

/* Exchanges statuses. If `bytes` is not 0, it also gathers each rank's payload into `all`. */
static mgi_status_t first_round(mgi_context_t *context, mgi_status_t status, const void *own,
                                size_t bytes, char *all)
{
    static_assert(MGI_ERROR_BYTES % sizeof(round_t) == 0, "share_text() sends whole rounds");
    status = status == MGI_OK ? mgi_context_check_cancelled(context) : status;
    if (bytes && context->ranks == 1)
        memcpy(all, own, bytes);
    if (context->ranks == 1 || (status != MGI_OK && context->failure_is_agreed))
        return status;

    char text[MGI_ERROR_BYTES] = "";
    round_t mine = {status, ""}, rounds[context->ranks];
    if (bytes)
        memcpy(mine.payload, own, bytes);
    if (status != MGI_OK)
        snprintf(text, sizeof(text), "%s", mgi_last_error());
    const mgi_status_t exchanged = all_gather(context, &mine, sizeof(mine), rounds);
    if (exchanged != MGI_OK)
        return mgi_status_severity(status) == 3 ? mgi_fail(status, "%s", text) : exchanged;
    int worst = 0;
    for (int rank = 0; rank < context->ranks; rank++) {
        if (mgi_status_severity((int)rounds[rank].status) >
            mgi_status_severity((int)rounds[worst].status))
            worst = rank;
        if (bytes)
            memcpy(all + (size_t)rank * bytes, rounds[rank].payload, bytes);
    }
    const int found = (int)rounds[worst].status;
    if (found == MGI_OK)
        return MGI_OK;
    context->failure_is_agreed = true;
    MGI_TRY(broadcast_text(context, worst, text, rounds));
    return mgi_fail(found < 0 ? (mgi_status_t)found : MGI_ERR_CORRUPT, "rank %d: %s", worst, text);
}

mgi_status_t mgi_worst_status(mgi_context_t *context, mgi_status_t status)
{
    return first_round(context, status, NULL, 0, NULL);
}

mgi_status_t mgi_agree_on_max(mgi_context_t *context, mgi_status_t status, uint32_t *value)
{
    uint32_t all[MGI_MAX_ENDPOINTS];
    MGI_TRY(first_round(context, status, value, sizeof(*value), (char *)all));
    for (int rank = 0; rank < context->ranks; rank++)
        *value = all[rank] > *value ? all[rank] : *value;
    return status;
}

mgi_status_t mgi_allgather(mgi_context_t *context, const void *own, size_t bytes, void **all)
{
    const size_t ranks = (size_t)context->ranks, max_piece = mgi_min(bytes, MGI_MAX_GATHER_BYTES);
    const bool is_short = bytes <= sizeof(((round_t *)NULL)->payload) || ranks == 1;
    char *whole = malloc(ranks * bytes + (is_short ? 0 : ranks * max_piece) + 1);
    if (!whole)
        return mgi_fail(MGI_ERR_NO_MEMORY, "no host memory for the other ranks' values");
    char *parts = whole + ranks * bytes;
    mgi_status_t status = first_round(context, MGI_OK, own, is_short ? bytes : 0, whole);
    for (size_t done = 0; !is_short && done < bytes && status == MGI_OK; done += max_piece) {
        const size_t piece = mgi_min(bytes - done, max_piece);
        status = all_gather(context, (const char *)own + done, piece, parts);
        for (size_t rank = 0; rank < ranks && status == MGI_OK; rank++)
            memcpy(whole + rank * bytes + done, parts + rank * piece, piece);
    }
    if (status == MGI_OK)
        *all = whole;
    else
        free(whole);
    return status;
}

mgi_status_t mgi_allreduce(mgi_context_t *context, mgi_function_t function, uint64_t *values,
                           size_t count)
{
    void *gathered = NULL;
    if (context->ranks == 1)
        return MGI_OK;
    MGI_TRY(mgi_allgather(context, values, count * sizeof(*values), &gathered));
    const uint64_t *all = gathered;
    memset(values, 0, count * sizeof(*values));
    for (size_t i = 0; i < (size_t)context->ranks * count; i++)
        values[i % count] = function == MGI_FUNCTION_SUM
                                ? mgi_min(values[i % count] + all[i], MGI_HUGE_BYTES)
                                : mgi_max(values[i % count], all[i]);
    free(gathered);
    return MGI_OK;
}

mgi_status_t mgi_check_same(mgi_context_t *context, uint64_t digest, const char *what)
{
    uint64_t digests[MGI_MAX_ENDPOINTS];
    MGI_TRY(first_round(context, MGI_OK, &digest, sizeof(digest), (char *)digests));
    for (int rank = 1; rank < context->ranks; rank++) {
        context->failure_is_agreed = digests[rank] != digests[0];
        if (context->failure_is_agreed)
            return mgi_fail(MGI_ERR_INVALID,
                            "rank %d and rank 0 gave %s different %s; give all the same", rank,
                            context->call, what);
    }
    return MGI_OK;
}
