/* Opening a crew, and how its ranks keep in step. */
#include "ops/crew.h"

#include "base/sized.h"
#include "channel/channel.h"
#include "group/group.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static mgi_status_t check(const mgi_crew_t *crew)
{
    const mgi_blueprint_t *blueprint = &crew->channel->blueprint;
    if (!crew->options.allocate != !crew->options.release)
        return mgi_fail(MGI_ERR_INVALID, "set both allocate and release, or neither");
    for (int endpoint = 0; endpoint < crew->size; endpoint++) {
        if (!mgi_blueprint_links(blueprint, endpoint, endpoint))
            return mgi_fail(MGI_ERR_INVALID,
                            "%s needs endpoint %d as a source and a destination; make the "
                            "channel with neither list",
                            crew->call, endpoint);
    }
    return MGI_OK;
}

mgi_status_t mgi_crew_open(mgi_crew_t *crew, const char *call, mgi_channel_t *channel,
                           const mgi_op_options_t *options)
{
    const mgi_roster_t *roster = channel->blueprint.roster;
    const mgi_rank_t *own = &roster->directory.ranks[roster->directory.rank];
    *crew = (mgi_crew_t){.call = call,
                         .channel = channel,
                         .group = mgi_channel_group(channel),
                         .size = roster->size,
                         .lanes = channel->blueprint.shape.lanes,
                         .slot_bytes = channel->blueprint.shape.slot_bytes};
    pthread_mutex_init(&crew->lock, NULL);
    const mgi_status_t status =
        mgi_sized_read(&crew->options, sizeof(crew->options), options, "mgi_op_options_t");
    crew->deadline = mgi_group_deadline(crew->group, crew->options.timeout_ms);
    MGI_TRY(status);
    MGI_TRY(mgi_pool_new(&crew->pool, crew->desks, (size_t)own->endpoint_count));
    crew->count = own->endpoint_count;
    MGI_EACH_DESK (desk, crew) {
        desk->index = (int)(desk - crew->desks);
        desk->endpoint = own->first_endpoint + desk->index;
        desk->device = roster->devices[desk->endpoint];
        desk->stream = crew->options.endpoint_streams
                           ? crew->options.endpoint_streams[desk->endpoint]
                           : crew->options.stream;
    }
    return check(crew);
}

void mgi_crew_close(mgi_crew_t *crew)
{
    MGI_EACH_DESK (desk, crew) {
        if (desk->jobs.data && mgi_desk_settle(crew, desk) == MGI_OK)
            mgi_block_release(&desk->jobs);
    }
    free(crew->jobs);
    mgi_pool_release(&crew->pool);
    pthread_mutex_destroy(&crew->lock);
}

static mgi_status_t gather(mgi_crew_t *crew, const void *own, size_t bytes, void *all)
{
    return mgi_group_gather(crew->group, crew->call, own, bytes, all, crew->deadline);
}

mgi_status_t mgi_crew_gather(mgi_crew_t *crew, const void *own, size_t bytes, void **all)
{
    const size_t ranks = (size_t)mgi_group_rank_count(crew->group);
    const size_t most = mgi_lesser(bytes, MGI_MAX_GATHER_BYTES);
    char *whole = malloc(ranks * bytes + (bytes > most ? ranks * most : 0) + 1);
    if (!whole)
        return mgi_fail(MGI_ERR_NO_MEMORY, "no host memory for the other ranks' values");
    char *parts = whole + ranks * bytes;
    mgi_status_t status = bytes == most ? gather(crew, own, bytes, whole) : MGI_OK;
    for (size_t done = 0; bytes > most && done < bytes && status == MGI_OK; done += most) {
        const size_t piece = mgi_lesser(bytes - done, most);
        status = gather(crew, (const char *)own + done, piece, parts);
        for (size_t rank = 0; rank < ranks && status == MGI_OK; rank++)
            memcpy(whole + rank * bytes + done, parts + rank * piece, piece);
    }
    if (status == MGI_OK)
        *all = whole;
    else
        free(whole);
    return status;
}

static int weight_of(int status)
{
    return status == MGI_OK              ? 0
           : status == MGI_ERR_CANCELLED ? 1
           : status == MGI_ERR_NO_MEMORY ? 2
                                         : 3;
}

mgi_status_t mgi_crew_worst(mgi_crew_t *crew, mgi_status_t status)
{
    const int ranks = mgi_group_rank_count(crew->group);
    pthread_mutex_lock(&crew->lock);
    if (status == MGI_OK && crew->is_cancelled)
        status = mgi_fail(MGI_ERR_CANCELLED, "the operator was cancelled");
    pthread_mutex_unlock(&crew->lock);
    if (ranks == 1)
        return status;

    char text[MGI_ERROR_BYTES] = "";
    int statuses[MGI_MAX_ENDPOINTS], worst = 0;
    if (status != MGI_OK)
        snprintf(text, sizeof(text), "%s", mgi_last_error());
    const mgi_status_t met = gather(crew, &(int){status}, sizeof(int), statuses);
    if (met != MGI_OK)
        return weight_of(status) == 3 ? mgi_fail(status, "%s", text) : met;
    for (int rank = 0; rank < ranks; rank++)
        worst = weight_of(statuses[rank]) > weight_of(statuses[worst]) ? rank : worst;
    if (statuses[worst] == MGI_OK && status == MGI_OK)
        return MGI_OK;

    void *texts = NULL;
    MGI_TRY(mgi_crew_gather(crew, text, sizeof(text), &texts));
    mgi_set_error("rank %d: %.*s", worst, (int)sizeof(text) - 1,
                  (const char *)texts + (size_t)worst * sizeof(text));
    free(texts);
    return statuses[worst] < 0 ? (mgi_status_t)statuses[worst] : MGI_ERR_CORRUPT;
}

mgi_status_t mgi_crew_compare(mgi_crew_t *crew, uint64_t digest, const char *what)
{
    uint64_t digests[MGI_MAX_ENDPOINTS];
    MGI_TRY(gather(crew, &digest, sizeof(digest), digests));
    for (int rank = 1; rank < mgi_group_rank_count(crew->group); rank++) {
        if (digests[rank] != digests[0])
            return mgi_fail(MGI_ERR_INVALID,
                            "rank %d and rank 0 gave %s different %s; give all the same", rank,
                            crew->call, what);
    }
    return MGI_OK;
}

mgi_status_t mgi_crew_combine(mgi_crew_t *crew, mgi_function_t function, uint64_t *values,
                              size_t count)
{
    const size_t ranks = (size_t)mgi_group_rank_count(crew->group);
    void *gathered = NULL;
    if (ranks == 1)
        return MGI_OK;
    MGI_TRY(mgi_crew_gather(crew, values, count * sizeof(*values), &gathered));
    const uint64_t *all = gathered;
    memset(values, 0, count * sizeof(*values));
    for (size_t i = 0; i < ranks * count; i++)
        values[i % count] = function == MGI_FUNCTION_SUM
                                ? mgi_lesser(values[i % count] + all[i], MGI_HUGE_BYTES)
                                : mgi_greater(values[i % count], all[i]);
    free(gathered);
    return MGI_OK;
}

mgi_status_t mgi_crew_afford(mgi_crew_t *crew, const uint64_t *needs, const char *what)
{
    uint64_t most = 0;
    MGI_EACH_DESK (desk, crew)
        most = mgi_greater(most, desk->held_bytes + needs[desk->index]);
    const uint64_t budget = crew->options.budget_bytes;
    const bool fits = !budget || most <= budget;
    MGI_TRY(mgi_crew_combine(crew, MGI_FUNCTION_MAX, &most, 1));
    return mgi_crew_agree(crew, fits ? MGI_OK
                                     : mgi_fail(MGI_ERR_NO_MEMORY,
                                                "%s needs %" PRIu64 " bytes on an endpoint for %s, "
                                                "and budget_bytes is %" PRIu64
                                                "; raise it, or use more endpoints",
                                                crew->call, most, what, budget));
}
