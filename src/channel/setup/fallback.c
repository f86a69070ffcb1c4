#include "channel/setup/fallback.h"

#include "base/log.h"
#include "channel/paths/paths.h"
#include "device/probe.h"

#include <inttypes.h>

enum { NO_PEER_ACCESS = 1, NO_IPC = 2, NO_SHARED_MEMORY = 4, NO_RDMA = 8, NO_NIC_DIRECT = 16 };

static bool is_first(mgi_comm_t *comm, uint32_t kind)
{
    return mgi_log_wants(MGI_LOG_WARN) && !(atomic_fetch_or(&comm->fallbacks, kind) & kind);
}

/* Not using a transport that the user has disabled is not a fall-back. */
static bool is_allowed(const mgi_comm_t *comm, mgi_transport_t transport)
{
    return comm->settings.values[MGI_SETTING_TRANSPORTS] >> transport & 1;
}

static const char *why_not(const mgi_comm_t *comm, int a, int b, mgi_transport_t transport,
                           mgi_text_t *text)
{
    const mgi_peer_table_t *peer_table = &comm->peer_table;
    const int lacking = peer_table->ranks[a].transports >> transport & 1 ? b : a;
    const mgi_rank_t *rank = &peer_table->ranks[lacking];
    const bool has_failed = comm->refusals[a * peer_table->rank_count + b] >> transport & 1;
    mgi_text_clear(text);
    if (has_failed && transport == MGI_TRANSPORT_UCX)
        mgi_text_add(text, "%s", comm->why_no_ucx);
    else if (has_failed)
        mgi_text_add(text, "%s failed between them", mgi_transport_name(transport));
    else if (transport == MGI_TRANSPORT_UCX && !mgi_rank_has_rdma(&peer_table->ranks[b]))
        mgi_text_add(text, "rank %d has no RDMA NIC that is up and in MGI_NETWORK_IFACES", b);
    else if (transport == MGI_TRANSPORT_UCX && !mgi_rank_has_rdma(&peer_table->ranks[a]))
        mgi_text_add(text, "rank %d has no RDMA NIC that is up and in MGI_NETWORK_IFACES", a);
    else if (transport == MGI_TRANSPORT_UCX &&
             !mgi_ranks_share_rdma(&peer_table->ranks[a], &peer_table->ranks[b]))
        mgi_text_add(text, "no network joins their RDMA NICs");
    else if (transport == MGI_TRANSPORT_IPC)
        mgi_text_add(text, "CUDA IPC needs two processes that each use one GPU");
    else
        mgi_text_add(text, "rank %d lacks %s", lacking,
                     rank->lacks ? rank->lacks : mgi_transport_name(transport));
    return text->data;
}

void mgi_warn_of_fallback(mgi_comm_t *comm, int source, int destination, mgi_transport_t transport)
{
    const mgi_peer_table_t *peer_table = &comm->peer_table;
    const int a = peer_table->rank_of[source], b = peer_table->rank_of[destination];
    const int near = comm->devices[source], far = comm->devices[destination];
    const bool joins_gpus = near != MGI_CPU && far != MGI_CPU;
    const bool is_local = mgi_ranks_share_a_host(peer_table, a, b);
    mgi_text_t why;
    if (transport == MGI_TRANSPORT_HOST && joins_gpus && is_allowed(comm, MGI_TRANSPORT_PEER) &&
        !mgi_peer_access_has_failed(near, far) && is_first(comm, NO_PEER_ACCESS))
        mgi_warn("endpoints %d and %d use host memory, since GPUs %d and %d have no peer access; "
                 "see `mgi info`",
                 source, destination, near, far);
    else if (transport == MGI_TRANSPORT_SHM && joins_gpus && is_allowed(comm, MGI_TRANSPORT_IPC) &&
             is_first(comm, NO_IPC))
        mgi_warn("the GPUs of ranks %d and %d use host memory, since %s", a, b,
                 why_not(comm, a, b, MGI_TRANSPORT_IPC, &why));
    else if (mgi_transport_is_staged(transport) && is_local &&
             is_allowed(comm, MGI_TRANSPORT_SHM) && is_first(comm, NO_SHARED_MEMORY))
        mgi_warn("ranks %d and %d of one host use %s, since %s", a, b,
                 mgi_transport_name(transport), why_not(comm, a, b, MGI_TRANSPORT_SHM, &why));
    else if (transport == MGI_TRANSPORT_TCP && !is_local && is_allowed(comm, MGI_TRANSPORT_UCX) &&
             (mgi_rank_has_rdma(&peer_table->ranks[a]) ||
              mgi_rank_has_rdma(&peer_table->ranks[b])) &&
             is_first(comm, NO_RDMA))
        mgi_warn("ranks %d and %d use TCP and not RDMA, since %s; see `mgi info` on both", a, b,
                 why_not(comm, a, b, MGI_TRANSPORT_UCX, &why));
}

void mgi_warn_of_staging(mgi_comm_t *comm, int source, const char *why)
{
    const mgi_peer_table_t *peer_table = &comm->peer_table;
    if (comm->settings.values[MGI_SETTING_NIC_DIRECT] != MGI_NIC_DIRECT_OFF &&
        mgi_rank_has_rdma(&peer_table->ranks[peer_table->rank]) && is_first(comm, NO_NIC_DIRECT))
        mgi_warn("the GPU of endpoint %d reaches its NIC through host memory, since %s", source,
                 why);
}

static void log_pair(const mgi_channel_t *channel, mgi_log_level_t level, int source,
                     int destination)
{
    mgi_text_t text;
    mgi_text_clear(&text);
    for (size_t i = 0; i < mgi_paths_count(channel, source, destination); i++) {
        const mgi_path_stats_t path = mgi_paths_describe(channel, source, destination, i);
        mgi_text_add(&text, "%s%s over %s (%.0f%%)", i ? ", " : "", path.name, path.transport,
                     100 * path.planned_share);
    }
    mgi_log_write(level, "channel %u: endpoint %d to %d: %s", channel->number, source, destination,
                  text.data);
}

/* Pairs that resemble the previous pair are logged only at debug level. */
void mgi_channel_log(mgi_comm_t *comm, const mgi_channel_t *channel)
{
    const mgi_channel_config_t *config = &channel->config;
    const int *rank_of = comm->peer_table.rank_of;
    int first_source = -1;
    mgi_info("channel %u: lanes %" PRIu64 ", slots %" PRIu64 " of %" PRIu64
             " bytes, network threads %u, and up to %" PRIu64 " bytes for an endpoint",
             channel->number, config->size.lanes, config->size.slot_count, config->size.slot_bytes,
             config->has_staged_links ? config->streams : 0, config->size.endpoint_bytes);
    MGI_EACH_OWN (source, config) {
        int last_rank = -1;
        for (int destination = 0; destination < comm->size; destination++) {
            if (!mgi_log_wants(MGI_LOG_WARN) || !mgi_config_links(config, source, destination))
                continue;
            const mgi_transport_t transport = mgi_config_transport(config, source, destination);
            mgi_warn_of_fallback(comm, source, destination, transport);
            if (transport == MGI_TRANSPORT_UCX && comm->devices[source] != MGI_CPU &&
                config->why_staged)
                mgi_warn_of_staging(comm, source, config->why_staged);
            if (source == destination)
                continue;
            first_source = first_source < 0 ? source : first_source;
            const bool is_new = (source == first_source && rank_of[destination] != last_rank) ||
                                (rank_of[destination] == rank_of[source] &&
                                 mgi_paths_count(channel, source, destination) > 1);
            last_rank = rank_of[destination];
            if (mgi_log_wants(is_new ? MGI_LOG_INFO : MGI_LOG_DEBUG))
                log_pair(channel, is_new ? MGI_LOG_INFO : MGI_LOG_DEBUG, source, destination);
        }
    }
}
