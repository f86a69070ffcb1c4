#include "rail/directory.h"

#include "base/numbers.h"
#include "topo/graph.h"

#include <string.h>

#define MOST_SMS 4096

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

static mgi_status_t read_endpoint(mgi_directory_t *directory, int rank, const json_t *object)
{
    const int endpoint = directory->size;
    uint32_t gpu = MGI_NONE;
    if (endpoint == MGI_MAX_ENDPOINTS)
        return mgi_fail(MGI_ERR_INVALID, "a group has at most %d endpoints; use fewer",
                        MGI_MAX_ENDPOINTS);
    MGI_TRY(mgi_json_index(object, "gpu", MGI_OPTIONAL, MGI_MAX_HOST_GPUS, &gpu));
    mgi_gpu_share_t *share = &directory->shares[endpoint];
    MGI_TRY(mgi_json_index(object, "sms", MGI_OPTIONAL, MOST_SMS, &share->gpu_sms));
    MGI_TRY(mgi_json_flag(object, "mps", &share->has_mps));
    if (gpu != MGI_NONE)
        MGI_TRY(read_name(&directory->pool, object, "uuid", MGI_OPTIONAL, &share->uuid));
    directory->devices[endpoint] = gpu == MGI_NONE ? MGI_CPU : (int)gpu;
    directory->rank_of[directory->size++] = rank;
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

static mgi_status_t read_domain(mgi_directory_t *directory, int number, const json_t *card)
{
    mgi_rank_t *rank = &directory->ranks[number];
    rank->domain = -1;
    MGI_TRY(read_name(&directory->pool, card, "domain", MGI_OPTIONAL, &rank->domain_name));
    for (int first = 0; rank->domain_name && rank->domain < 0; first++) {
        const char *name = directory->ranks[first].domain_name;
        rank->domain = name && strcmp(name, rank->domain_name) == 0 ? first : -1;
    }
    return MGI_OK;
}

static mgi_status_t read_card(mgi_directory_t *directory, int number, const json_t *card)
{
    mgi_pool_t *pool = &directory->pool;
    mgi_rank_t *rank = &directory->ranks[number];
    const json_t *endpoints = NULL, *contacts = NULL, *item;
    size_t i;
    MGI_TRY(read_name(pool, card, "host", MGI_REQUIRED, &rank->host));
    MGI_TRY(read_name(pool, card, "process", MGI_OPTIONAL, &rank->process));
    const char *failure = json_string_value(json_object_get(card, "failure"));
    if (failure)
        return mgi_fail(MGI_ERR_SYSTEM, "on host %s, %s", rank->host, failure);
    read_cores(json_object_get(card, "cores"), &rank->cores);
    MGI_TRY(mgi_json_index(card, "transports", MGI_OPTIONAL, INT32_MAX, &rank->transports));
    MGI_TRY(mgi_json_text(card, "lacks", MGI_OPTIONAL, &rank->lacks));
    if (rank->lacks && !(rank->lacks = mgi_pool_format(pool, "%s", rank->lacks)))
        return MGI_ERR_NO_MEMORY;
    MGI_TRY(mgi_json_flag(card, "follows_file", &rank->follows_file));
    MGI_TRY(read_domain(directory, number, card));
    MGI_TRY(read_address(card, "local", &rank->local));
    MGI_TRY(mgi_json_array(card, "contacts", MGI_OPTIONAL, &contacts));
    json_array_foreach (contacts, i, item) {
        mgi_contact_t contact = {0};
        if (i == MGI_MAX_CONTACTS)
            break;
        MGI_TRY(read_name(pool, item, "network", MGI_OPTIONAL, &contact.network));
        MGI_TRY(mgi_json_number(item, "gb_per_s", MGI_OPTIONAL, &contact.gb_per_s));
        MGI_TRY(mgi_json_flag(item, "gpudirect", &contact.has_gpudirect));
        MGI_TRY(mgi_json_flag(item, "near", &contact.is_near));
        MGI_TRY(mgi_json_flag(item, "late", &contact.is_late));
        MGI_TRY(read_name(pool, item, "nic", MGI_OPTIONAL, &contact.nic));
        MGI_TRY(read_name(pool, item, "interface", MGI_OPTIONAL, &contact.interface));
        MGI_TRY(mgi_json_flag(item, "rdma", &contact.rdma));
        MGI_TRY(read_address(item, "address", &contact.address));
        MGI_TRY(mgi_list_push(pool, &rank->contacts, contact));
    }
    MGI_TRY(mgi_json_array(card, "endpoints", MGI_REQUIRED, &endpoints));
    rank->first_endpoint = directory->size;
    json_array_foreach (endpoints, i, item)
        MGI_TRY(read_endpoint(directory, number, item));
    rank->endpoint_count = directory->size - rank->first_endpoint;
    return rank->endpoint_count ? MGI_OK : mgi_fail(MGI_ERR_INVALID, "it has no endpoint");
}

static bool share_a_process(const mgi_rank_t *one, const mgi_rank_t *other)
{
    return one == other ||
           (one->process && other->process && strcmp(one->process, other->process) == 0);
}

/* A GPU is known by its UUID, since containers number theirs alike, and have host names of their
 * own. */
static void divide_gpu(const mgi_directory_t *directory, int endpoint)
{
    mgi_gpu_share_t *share = &directory->shares[endpoint];
    const mgi_rank_t *own = &directory->ranks[directory->rank_of[endpoint]];
    uint32_t running = 1, in_process = 1, in_rank = 1;
    for (int other = 0; share->uuid && other < directory->size; other++) {
        const mgi_gpu_share_t *theirs = &directory->shares[other];
        const mgi_rank_t *rank = &directory->ranks[directory->rank_of[other]];
        if (other == endpoint || !theirs->uuid || strcmp(theirs->uuid, share->uuid) != 0)
            continue;
        running += share_a_process(own, rank) || (share->has_mps && theirs->has_mps);
        in_process += share_a_process(own, rank);
        in_rank += rank == own;
    }
    share->process_sms = (uint32_t)mgi_most(share->gpu_sms * in_process / running, 1);
    share->rank_sms = (uint32_t)mgi_most(share->gpu_sms * in_rank / running, 1);
}

mgi_status_t mgi_directory_read(mgi_directory_t *directory, const json_t *cards, int rank)
{
    const size_t count = json_array_size(cards);
    if ((size_t)rank >= count || count > MGI_MAX_ENDPOINTS)
        return mgi_fail(MGI_ERR_CORRUPT, "the roster has %zu ranks, and this is rank %d", count,
                        rank);
    directory->rank = rank;
    directory->rank_count = (int)count;
    MGI_TRY(mgi_pool_new(&directory->pool, directory->ranks, count));
    MGI_TRY(mgi_pool_new(&directory->pool, directory->rank_of, MGI_MAX_ENDPOINTS));
    MGI_TRY(mgi_pool_new(&directory->pool, directory->devices, MGI_MAX_ENDPOINTS));
    MGI_TRY(mgi_pool_new(&directory->pool, directory->shares, MGI_MAX_ENDPOINTS));
    for (size_t i = 0; i < count; i++)
        MGI_TRY_AT(read_card(directory, (int)i, json_array_get(cards, i)), "rank %zu", i);
    for (int endpoint = 0; endpoint < directory->size; endpoint++)
        divide_gpu(directory, endpoint);
    return MGI_OK;
}

bool mgi_ranks_share_a_host(const mgi_directory_t *directory, int a, int b)
{
    return strcmp(directory->ranks[a].host, directory->ranks[b].host) == 0;
}

bool mgi_ranks_share_only_a_domain(const mgi_directory_t *directory, int a, int b)
{
    const mgi_rank_t *one = &directory->ranks[a], *other = &directory->ranks[b];
    return one->domain_name && one->domain == other->domain &&
           !mgi_ranks_share_a_host(directory, a, b);
}

int mgi_directory_only_gpu(const mgi_directory_t *directory)
{
    const mgi_rank_t *own = &directory->ranks[directory->rank];
    const int *devices = directory->devices + own->first_endpoint;
    for (int i = 1; i < own->endpoint_count; i++) {
        if (devices[i] != devices[0])
            return MGI_CPU;
    }
    return devices[0];
}

bool mgi_rank_has_rdma(const mgi_rank_t *rank)
{
    for (uint32_t i = 0; i < rank->contacts.count; i++) {
        if (rank->contacts.items[i].rdma && !rank->contacts.items[i].is_late)
            return true;
    }
    return false;
}

static bool may_join(const mgi_contact_t *a, const mgi_contact_t *b)
{
    return a->rdma && b->rdma && !a->is_late && !b->is_late && a->network && b->network &&
           (strcmp(a->network, b->network) == 0 ||
            (strchr(a->network, '/') && strchr(b->network, '/')));
}

bool mgi_ranks_share_rdma(const mgi_rank_t *one, const mgi_rank_t *other)
{
    for (uint32_t i = 0; i < one->contacts.count; i++) {
        for (uint32_t j = 0; j < other->contacts.count; j++) {
            if (may_join(&one->contacts.items[i], &other->contacts.items[j]))
                return true;
        }
    }
    return false;
}

uint32_t mgi_directory_cores(const mgi_directory_t *directory)
{
    const mgi_cores_t *neighbours[MGI_MAX_ENDPOINTS];
    uint32_t count = 0;
    for (int rank = 0; rank < directory->rank_count; rank++) {
        if (mgi_ranks_share_a_host(directory, rank, directory->rank))
            neighbours[count++] = &directory->ranks[rank].cores;
    }
    return mgi_cores_share(&directory->ranks[directory->rank].cores, neighbours, count);
}

const mgi_contact_t *mgi_rank_contact(const mgi_rank_t *rank, const char *nic)
{
    for (uint32_t i = 0; nic && i < rank->contacts.count; i++) {
        const mgi_contact_t *contact = &rank->contacts.items[i];
        if (contact->nic && strcmp(contact->nic, nic) == 0)
            return contact;
    }
    return NULL;
}

/* Another host's loopback address is this host's too, unless the whole job is on one machine. */
bool mgi_rank_may_answer_at(const mgi_directory_t *directory, int rank,
                            const mgi_address_t *address)
{
    const mgi_rank_t *own = &directory->ranks[directory->rank];
    return address->length &&
           (!mgi_address_is_private(address) ||
            mgi_ranks_share_a_host(directory, directory->rank, rank) ||
            (own->contacts.count && mgi_address_is_private(&own->contacts.items[0].address)));
}

void mgi_blame_rank(const mgi_directory_t *directory, int rank, const char *verb)
{
    mgi_set_error("rank %d (host %s)%s%s: %s", rank, directory->ranks[rank].host, *verb ? " " : "",
                  verb, mgi_last_error());
}
