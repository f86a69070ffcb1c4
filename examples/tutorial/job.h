/* The host's side of the tutorial, which is the same for CPU and GPU endpoints. */
#ifndef TUTORIAL_JOB_H
#define TUTORIAL_JOB_H

#include <mgi/mgi.h>

#include <inttypes.h>
#include <stdio.h>

/* Endpoint e sends the numbers from e * EACH to (e + 1) * EACH - 1, each to its owner. */
#define EACH (UINT64_C(1) << 20)

typedef struct tally {
    unsigned long long rows, sum;
} tally_t;

/*
 * Returns a zeroed tally that the host and `device` can both access; or prints why not, and returns
 * NULL.
 */
typedef tally_t *(*make_tally_t)(int device);

/* Starts this process's endpoint, which adds the numbers that it receives to `tally`. */
typedef mgi_status_t (*start_t)(mgi_transfer_t *transfer, tally_t *tally);

static inline int run_job(mgi_device_kind_t kind, make_tally_t make_tally, start_t start)
{
    static tally_t all[MGI_MAX_ENDPOINTS];
    mgi_group_options_t options = MGI_GROUP_OPTIONS_INIT;
    options.endpoint_count = 1;
    options.device_kind = kind;

    mgi_group_t *group = NULL;
    mgi_channel_t *channel = NULL;
    mgi_transfer_t *transfer = NULL;
    tally_t *own = NULL;
    int device = MGI_CPU;
    const int failed = mgi_group_create(&options, &group) ||
                       mgi_group_device(group, mgi_group_rank(group), &device) ||
                       !(own = make_tally(device)) || mgi_channel_create(group, NULL, &channel) ||
                       mgi_transfer_create(channel, sizeof(uint64_t), NULL, &transfer) ||
                       start(transfer, own) || mgi_transfer_wait(transfer, MGI_FOREVER) ||
                       mgi_group_all_gather(group, own, sizeof(*own), all, 0);
    if (failed)
        fprintf(stderr, "%s\n", mgi_last_error());

    const uint64_t sent = EACH * (uint64_t)mgi_group_size(group);
    tally_t total = {0, 0};
    for (int rank = 0; rank < mgi_group_rank_count(group); rank++) {
        total.rows += all[rank].rows;
        total.sum += all[rank].sum;
    }
    const int is_right = total.rows == sent && total.sum == sent / 2 * (sent - 1);
    if (!failed && mgi_group_rank(group) == 0)
        printf("%llu of %" PRIu64 " rows arrived, and their sum is %s\n", total.rows, sent,
               is_right ? "right" : "wrong");

    mgi_transfer_destroy(transfer);
    mgi_channel_destroy(channel);
    mgi_group_destroy(group);
    return failed || !is_right;
}

#endif
