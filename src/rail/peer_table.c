#include "rail/peer_table.h"

#include "base/numbers.h"
#include "topo/graph.h"

#include <string.h>

#define MAX_SMS 4096

static mgi_status_t read_name(mgi_pool_t *pool, const json_t *object, const char *key,
                              mgi_presence_t presence, const char **name)
{
    const char *text = NULL;
    MGI_TRY(mgi_json_text(object, key, presence, &text));
    if (!text)
        return MGI_OK;
    MGI_TRY(mgi_check_name(key, text));
    return (*name = mgi_pool_format(pool, "%s", text)) ? MGI_OK : MGI_ERR_NO_MEMORY;
}

static mgi_status_t read_address(const json_t *object, const char *key, mgi_address_t *address)
{
    const char *text = NULL;
    MGI_TRY(mgi_json_text(object, key, MGI_OPTIONAL, &text));
    return text ? mgi_address_parse(text, 0, false, address) : MGI_OK;
}

static mgi_status_t read_endpoint(mgi_peer_table_t *peer_table, int rank, const json_t *object)
{
    const int endpoint = peer_table->size;
    uint32_t gpu = MGI_NONE;
    if (endpoint == MGI_MAX_ENDPOINTS)
        return mgi_fail(MGI_ERR_INVALID, "a group has at most %d endpoints; use fewer",
                        MGI_MAX_ENDPOINTS);
    MGI_TRY(mgi_json_index(object, "gpu", MGI_OPTIONAL, MGI_MAX_HOST_GPUS, &gpu));
    mgi_gpu_share_t *share = &peer_table->shares[endpoint];
    MGI_TRY(mgi_json_index(object, "sms", MGI_OPTIONAL, MAX_SMS, &share->gpu_sms));
    MGI_TRY(mgi_json_flag(object, "mps", &share->has_mps));
    if (gpu != MGI_NONE)
        MGI_TRY(read_name(&peer_table->pool, object, "uuid", MGI_OPTIONAL, &share->uuid));
    peer_table->devices[endpoint] = gpu == MGI_NONE ? MGI_CPU : (int)gpu;
    peer_table->rank_of[peer_table->size++] = rank;
    return MGI_OK;
}

static void read_cores(const json_t *object, mgi_cores_t *cores)
{
    const char *mask = json_string_value(json_object_get(object, "mask"));
    for (size_t core = 0; mask && mask[core] && core < CPU_SETSIZE; core++) {
        if (mask[core] == '1')
            CPU_SET(core, &cores->mask);
    }
    cores->quota = (uint64_t)json_integer_value(json_object_get(object, "quota"));
    cores->cgroup = (uint64_t)json_integer_value(json_object_get(object, "cgroup"));
}

static mgi_status_t read_domain(mgi_peer_table_t *peer_table, int number, const json_t *peer_info)
{
    mgi_rank_t *rank = &peer_table->ranks[number];
    rank->domain = -1;
    MGI_TRY(read_name(&peer_table->pool, peer_info, "domain", MGI_OPTIONAL, &rank->domain_name));
    for (int first = 0; rank->domain_name && rank->domain < 0; first++) {
        const char *name = peer_table->ranks[first].domain_name;
        rank->domain = name && strcmp(name, rank->domain_name) == 0 ? first : -1;
    }
    return MGI_OK;
}

static mgi_status_t read_peer_info(mgi_peer_table_t *peer_table, int number,
                                   const json_t *peer_info)
{
    mgi_pool_t *pool = &peer_table->pool;
    mgi_rank_t *rank = &peer_table->ranks[number];
    const json_t *endpoints = NULL, *nics = NULL, *item;
    size_t i;
    MGI_TRY(read_name(pool, peer_info, "host", MGI_REQUIRED, &rank->host));
    MGI_TRY(read_name(pool, peer_info, "process", MGI_OPTIONAL, &rank->process));
    const char *failure = json_string_value(json_object_get(peer_info, "failure"));
    if (failure)
        return mgi_fail(MGI_ERR_SYSTEM, "on host %s, %s", rank->host, failure);
    read_cores(json_object_get(peer_info, "cores"), &rank->cores);
    MGI_TRY(mgi_json_index(peer_info, "transports", MGI_OPTIONAL, INT32_MAX, &rank->transports));
    MGI_TRY(mgi_json_text(peer_info, "lacks", MGI_OPTIONAL, &rank->lacks));
    if (rank->lacks && !(rank->lacks = mgi_pool_format(pool, "%s", rank->lacks)))
        return MGI_ERR_NO_MEMORY;
    MGI_TRY(mgi_json_flag(peer_info, "follows_file", &rank->follows_file));
    MGI_TRY(read_domain(peer_table, number, peer_info));
    MGI_TRY(read_address(peer_info, "local", &rank->local));
    MGI_TRY(mgi_json_array(peer_info, "nics", MGI_OPTIONAL, &nics));
    json_array_foreach (nics, i, item) {
        mgi_nic_info_t nic_info = {0};
        if (i == MGI_MAX_RANK_NICS)
            break;
        MGI_TRY(read_name(pool, item, "network", MGI_OPTIONAL, &nic_info.network));
        MGI_TRY(mgi_json_number(item, "gb_per_s", MGI_OPTIONAL, &nic_info.gb_per_s));
        MGI_TRY(mgi_json_flag(item, "gpudirect", &nic_info.has_gpudirect));
        MGI_TRY(mgi_json_flag(item, "near", &nic_info.is_near));
        MGI_TRY(mgi_json_flag(item, "late", &nic_info.is_late));
        MGI_TRY(read_name(pool, item, "nic", MGI_OPTIONAL, &nic_info.nic));
        MGI_TRY(read_name(pool, item, "interface", MGI_OPTIONAL, &nic_info.interface));
        MGI_TRY(mgi_json_flag(item, "rdma", &nic_info.rdma));
        MGI_TRY(read_address(item, "address", &nic_info.address));
        MGI_TRY(mgi_list_push(pool, &rank->nics, nic_info));
    }
    MGI_TRY(mgi_json_array(peer_info, "endpoints", MGI_REQUIRED, &endpoints));
    rank->first_endpoint = peer_table->size;
    json_array_foreach (endpoints, i, item)
        MGI_TRY(read_endpoint(peer_table, number, item));
    rank->endpoint_count = peer_table->size - rank->first_endpoint;
    return rank->endpoint_count ? MGI_OK : mgi_fail(MGI_ERR_INVALID, "it has no endpoint");
}

static bool share_a_process(const mgi_rank_t *one, const mgi_rank_t *other)
{
    return one == other ||
           (one->process && other->process && strcmp(one->process, other->process) == 0);
}

/* GPUs are matched by UUID, since containers reuse ordinals and have their own host names. */
static void divide_gpu(const mgi_peer_table_t *peer_table, int endpoint)
{
    mgi_gpu_share_t *share = &peer_table->shares[endpoint];
    const mgi_rank_t *own = &peer_table->ranks[peer_table->rank_of[endpoint]];
    uint32_t running = 1, in_process = 1, in_rank = 1;
    for (int other = 0; share->uuid && other < peer_table->size; other++) {
        const mgi_gpu_share_t *theirs = &peer_table->shares[other];
        const mgi_rank_t *rank = &peer_table->ranks[peer_table->rank_of[other]];
        if (other == endpoint || !theirs->uuid || strcmp(theirs->uuid, share->uuid) != 0)
            continue;
        running += share_a_process(own, rank) || (share->has_mps && theirs->has_mps);
        in_process += share_a_process(own, rank);
        in_rank += rank == own;
    }
    share->process_sms = (uint32_t)mgi_max(share->gpu_sms * in_process / running, 1);
    share->rank_sms = (uint32_t)mgi_max(share->gpu_sms * in_rank / running, 1);
}

mgi_status_t mgi_peer_table_read(mgi_peer_table_t *peer_table, const json_t *peer_infos, int rank)
{
    const size_t count = json_array_size(peer_infos);
    if ((size_t)rank >= count || count > MGI_MAX_ENDPOINTS)
        return mgi_fail(MGI_ERR_CORRUPT, "the job has %zu ranks, and this is rank %d", count, rank);
    peer_table->rank = rank;
    peer_table->rank_count = (int)count;
    MGI_TRY(mgi_pool_new(&peer_table->pool, peer_table->ranks, count));
    MGI_TRY(mgi_pool_new(&peer_table->pool, peer_table->rank_of, MGI_MAX_ENDPOINTS));
    MGI_TRY(mgi_pool_new(&peer_table->pool, peer_table->devices, MGI_MAX_ENDPOINTS));
    MGI_TRY(mgi_pool_new(&peer_table->pool, peer_table->shares, MGI_MAX_ENDPOINTS));
    for (size_t i = 0; i < count; i++)
        MGI_TRY_AT(read_peer_info(peer_table, (int)i, json_array_get(peer_infos, i)), "rank %zu",
                   i);
    for (int endpoint = 0; endpoint < peer_table->size; endpoint++)
        divide_gpu(peer_table, endpoint);
    return MGI_OK;
}

bool mgi_ranks_share_a_host(const mgi_peer_table_t *peer_table, int a, int b)
{
    return strcmp(peer_table->ranks[a].host, peer_table->ranks[b].host) == 0;
}

bool mgi_ranks_share_only_a_domain(const mgi_peer_table_t *peer_table, int a, int b)
{
    const mgi_rank_t *one = &peer_table->ranks[a], *other = &peer_table->ranks[b];
    return one->domain_name && one->domain == other->domain &&
           !mgi_ranks_share_a_host(peer_table, a, b);
}

int mgi_peer_table_only_gpu(const mgi_peer_table_t *peer_table)
{
    const mgi_rank_t *own = &peer_table->ranks[peer_table->rank];
    const int *devices = peer_table->devices + own->first_endpoint;
    for (int i = 1; i < own->endpoint_count; i++) {
        if (devices[i] != devices[0])
            return MGI_CPU;
    }
    return devices[0];
}

bool mgi_rank_has_rdma(const mgi_rank_t *rank)
{
    for (uint32_t i = 0; i < rank->nics.count; i++) {
        if (rank->nics.items[i].rdma && !rank->nics.items[i].is_late)
            return true;
    }
    return false;
}

static bool may_join(const mgi_nic_info_t *a, const mgi_nic_info_t *b)
{
    return a->rdma && b->rdma && !a->is_late && !b->is_late && a->network && b->network &&
           (strcmp(a->network, b->network) == 0 ||
            (strchr(a->network, '/') && strchr(b->network, '/')));
}

bool mgi_ranks_share_rdma(const mgi_rank_t *one, const mgi_rank_t *other)
{
    for (uint32_t i = 0; i < one->nics.count; i++) {
        for (uint32_t j = 0; j < other->nics.count; j++) {
            if (may_join(&one->nics.items[i], &other->nics.items[j]))
                return true;
        }
    }
    return false;
}

uint32_t mgi_peer_table_cores(const mgi_peer_table_t *peer_table)
{
    const mgi_cores_t *neighbours[MGI_MAX_ENDPOINTS];
    uint32_t count = 0;
    for (int rank = 0; rank < peer_table->rank_count; rank++) {
        if (mgi_ranks_share_a_host(peer_table, rank, peer_table->rank))
            neighbours[count++] = &peer_table->ranks[rank].cores;
    }
    return mgi_cores_share(&peer_table->ranks[peer_table->rank].cores, neighbours, count);
}

const mgi_nic_info_t *mgi_rank_nic(const mgi_rank_t *rank, const char *nic)
{
    for (uint32_t i = 0; nic && i < rank->nics.count; i++) {
        const mgi_nic_info_t *nic_info = &rank->nics.items[i];
        if (nic_info->nic && strcmp(nic_info->nic, nic) == 0)
            return nic_info;
    }
    return NULL;
}

/* Another host's loopback address would reach this host, unless the whole job is on one machine. */
bool mgi_rank_may_answer_at(const mgi_peer_table_t *peer_table, int rank,
                            const mgi_address_t *address)
{
    const mgi_rank_t *own = &peer_table->ranks[peer_table->rank];
    return address->length &&
           (!mgi_address_is_private(address) ||
            mgi_ranks_share_a_host(peer_table, peer_table->rank, rank) ||
            (own->nics.count && mgi_address_is_private(&own->nics.items[0].address)));
}

void mgi_blame_rank(const mgi_peer_table_t *peer_table, int rank, const char *verb)
{
    mgi_set_error("rank %d (host %s)%s%s: %s", rank, peer_table->ranks[rank].host, *verb ? " " : "",
                  verb, mgi_last_error());
}
