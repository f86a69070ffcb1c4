/* The library's calls on a rig's handles, each made in the process that has the handle. */
#include "harness.h"

#include "base/status.h"

#include <mgi/plan.h>

#include <unistd.h>

typedef struct query {
    const rig_t *rig;
    int source, destination;
    size_t index;
    union {
        mgi_stats_t stats;
        mgi_path_stats_t path;
        mgi_channel_size_t size;
    };
} query_t;

typedef struct collective {
    rig_t *rig;
    rank_function_t *function;
} collective_t;

static mgi_status_t take_part(int rank, void *context)
{
    const collective_t *collective = context;
    return on_rank(rank, collective->function, collective->rig, 0);
}

void rig_on_all_ranks(rig_t *rig, rank_function_t *function, mgi_status_t wanted, const char *words)
{
    on_all_ranks(rig->ranks, take_part, &(collective_t){rig, function}, wanted, words);
}

static const int *keep_list(int *kept, const int *list, size_t count)
{
    assert_in_range(count, 0, MAX_TEST_ENDPOINTS);
    return list ? memcpy(kept, list, count * sizeof(*list)) : NULL;
}

void rig_set_options(rig_t *rig, const mgi_channel_options_t *options)
{
    rig->channel_options = *options;
    rig->channel_options.sources =
        keep_list(rig->source_list, options->sources, options->source_count);
    rig->channel_options.destinations =
        keep_list(rig->destination_list, options->destinations, options->destination_count);
    if (!as_processes || !options->plan)
        return;
    if (!*rig->plan_file) {
        snprintf(rig->plan_file, sizeof(rig->plan_file), "/tmp/mgi-plan-XXXXXX");
        assert_int_equal(close(mkstemp(rig->plan_file)), 0);
    }
    assert_ok(mgi_plan_save(options->plan, rig->plan_file));
}

mgi_status_t rig_make_channel(int rank, const rig_t *rig, mgi_channel_t **out)
{
    mgi_channel_options_t options = rig->channel_options;
    mgi_plan_t *loaded = NULL;
    if (own_rank && options.plan) {
        MGI_TRY(mgi_plan_load(rig->plan_file, &loaded));
        options.plan = loaded;
    }
    const mgi_status_t status = mgi_channel_create(rig->groups[rank], &options, out);
    mgi_plan_destroy(loaded);
    return status;
}

static mgi_status_t measure(int rank, void *context)
{
    query_t *query = context;
    return mgi_channel_measure(query->rig->groups[rank], &query->rig->channel_options,
                               &query->size);
}

mgi_status_t rig_measure(rig_t *rig, int rank, const mgi_channel_options_t *options,
                         mgi_channel_size_t *size)
{
    assert_null(options->plan);
    rig_set_options(rig, options);
    query_t query = {rig, .size = *size};
    const mgi_status_t status = on_rank(rank, measure, &query, sizeof(query));
    *size = query.size;
    return status;
}

static mgi_status_t cancel_transfer(int rank, void *context)
{
    return mgi_transfer_cancel(((rig_t *)context)->transfers[rank]);
}

mgi_status_t rig_cancel(rig_t *rig, int rank)
{
    return on_rank(rank, cancel_transfer, rig, 0);
}

static mgi_status_t read_stats(int rank, void *context)
{
    query_t *query = context;
    return mgi_transfer_stats(query->rig->transfers[rank], query->source, query->destination,
                              &query->stats);
}

mgi_stats_t rig_stats(const rig_t *rig, int source, int destination)
{
    query_t query = {rig, source, destination, .stats = MGI_STATS_INIT};
    assert_ok(on_rank(rig_rank_of(rig, source), read_stats, &query, sizeof(query)));
    return query.stats;
}

static mgi_status_t read_path(int rank, void *context)
{
    query_t *query = context;
    const mgi_status_t status = mgi_transfer_path(query->rig->transfers[rank], query->source,
                                                  query->destination, query->index, &query->path);
    if (own_rank)
        query->path.name = query->path.transport = query->path.why_staged = NULL;
    return status;
}

mgi_status_t rig_path(const rig_t *rig, int source, int destination, size_t index,
                      mgi_path_stats_t *path)
{
    query_t query = {rig, source, destination, index, .path = *path};
    const mgi_status_t status = on_rank(rig_rank_of(rig, source), read_path, &query, sizeof(query));
    *path = query.path;
    return status;
}
