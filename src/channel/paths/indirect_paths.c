#include "channel/setup/arena.h"

#include <string.h>

/* Relays use at most one in this many SMs, which matters on a small GPU. */
#define SMS_EACH_RELAY_SM 4

bool mgi_path_descs_match(const mgi_path_desc_t *one, const mgi_path_desc_t *other)
{
    return one->hop_count == other->hop_count && one->staged_hops == other->staged_hops &&
           memcmp(one->ends, other->ends, sizeof(one->ends)) == 0;
}

static void add_hop_buffer(mgi_indirect_path_t *indirect_path, int endpoint, int hop,
                           bool is_staged)
{
    const int writer =
        indirect_path->hop_buffer_count
            ? indirect_path->hop_buffers[indirect_path->hop_buffer_count - 1].endpoint
            : indirect_path->path_desc.source;
    indirect_path->hop_buffers[indirect_path->hop_buffer_count++] =
        (mgi_hop_buffer_t){endpoint, writer, hop, is_staged, NULL, NULL};
}

/*
 * Only relays touch the host memory of a bounce. They move whole lines, where an endpoint would
 * scatter rows; and an endpoint's every fence would wait for PCIe.
 */
mgi_status_t mgi_add_indirect_path(mgi_channel_config_t *config, const mgi_path_desc_t *path_desc)
{
    mgi_indirect_path_t indirect_path = {*path_desc, .hop_buffer_count = 0};
    if (path_desc->staged_hops & 1)
        add_hop_buffer(&indirect_path, path_desc->source, -1, false);
    for (int hop = 0; hop < path_desc->hop_count; hop++)
        add_hop_buffer(&indirect_path, path_desc->ends[hop], hop,
                       path_desc->staged_hops >> hop & 1);
    if (indirect_path.hop_buffers[indirect_path.hop_buffer_count - 1].is_staged)
        add_hop_buffer(&indirect_path, path_desc->destination, -1, false);
    for (uint32_t i = 0; i < indirect_path.hop_buffer_count; i++) {
        config->roles[indirect_path.hop_buffers[i].endpoint].is_relay = true;
        MGI_TRY(mgi_config_add_link(config, indirect_path.hop_buffers[i].writer,
                                    indirect_path.hop_buffers[i].endpoint));
    }
    config->has_remote_stores |=
        mgi_comm_owns(config->comm, path_desc->source) &&
        !mgi_config_stays_in_gpu(config, path_desc->source, indirect_path.hop_buffers[0].endpoint);
    return mgi_list_push(&config->pool, &config->indirect_paths, indirect_path);
}

uint32_t mgi_relay_sms(const mgi_comm_t *comm, int gpu)
{
    const uint32_t wanted = (uint32_t)comm->settings.values[MGI_SETTING_RELAY_SMS];
    const uint32_t most =
        (comm->gpu->infos[gpu].sm_count + SMS_EACH_RELAY_SM - 1) / SMS_EACH_RELAY_SM;
    return wanted < most ? wanted : most;
}

int mgi_relay_workspace(const mgi_channel_config_t *config, int device)
{
    MGI_EACH_OWN_WORKSPACE (endpoint, config) {
        if (config->comm->devices[endpoint] == device)
            return endpoint;
    }
    return -1;
}

uint32_t mgi_list_relays(const mgi_channel_config_t *config, int device, mgi_relay_t *relays)
{
    uint32_t count = 0;
    MGI_EACH_INDIRECT_PATH (indirect_path, config) {
        for (const mgi_hop_buffer_t *hop_buffer = indirect_path->hop_buffers;
             hop_buffer + 1 < indirect_path->hop_buffers + indirect_path->hop_buffer_count;
             hop_buffer++) {
            if (!mgi_comm_owns(config->comm, hop_buffer->endpoint) ||
                config->comm->devices[hop_buffer->endpoint] != device)
                continue;
            if (relays)
                relays[count] = (mgi_relay_t){hop_buffer->heads, hop_buffer->slots,
                                              hop_buffer[1].heads + mgi_paced_heads_offset(config),
                                              hop_buffer[1].slots};
            count++;
        }
    }
    return count;
}

mgi_status_t mgi_visit_shared_addresses(const mgi_channel_config_t *config, int owner, int rank,
                                        mgi_status_t (*visit)(void *context, void *field),
                                        void *context)
{
    const int *rank_of = config->comm->peer_table.rank_of;
    MGI_EACH_INDIRECT_PATH (indirect_path, config) {
        if (indirect_path->path_desc.source == owner &&
            rank_of[indirect_path->path_desc.destination] == rank)
            MGI_TRY(visit(context, (void *)&indirect_path->credits));
        if (indirect_path->path_desc.destination == owner &&
            rank_of[indirect_path->path_desc.source] == rank)
            MGI_TRY(visit(context, (void *)&indirect_path->ends));
        for (mgi_hop_buffer_t *hop_buffer = indirect_path->hop_buffers;
             hop_buffer < indirect_path->hop_buffers + indirect_path->hop_buffer_count;
             hop_buffer++) {
            if (hop_buffer->endpoint != owner || rank_of[hop_buffer->writer] != rank)
                continue;
            MGI_TRY(visit(context, (void *)&hop_buffer->heads));
            MGI_TRY(visit(context, (void *)&hop_buffer->slots));
        }
    }
    return MGI_OK;
}
