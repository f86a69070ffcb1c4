#include "group/survivors.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Survivors may have failed in different calls, so this call is matched by id, and not by order. */
#define CALL_ID 1

typedef struct view {
    uint8_t is_sent;
    bool is_absent[MGI_MAX_ENDPOINTS];
} view_t;

typedef struct new_group_id {
    int32_t status;
    char text[MGI_GROUP_ID_BYTES]; /* The id, or why there is none. */
} new_group_id_t;

/* Ranks merge the losses that they know of, until a round changes nothing. */
static mgi_status_t agree_on_losses(const mgi_comm_t *comm, mgi_collective_t *collective,
                                    view_t *own, view_t *views)
{
    const int ranks = comm->peer_table.rank_count;
    for (bool has_changed = true; has_changed;) {
        memset(views, 0, (size_t)ranks * sizeof(*views));
        MGI_TRY(mgi_collective_gather(collective, own, sizeof(*own), views));
        const view_t sent = *own;
        has_changed = false;
        for (int rank = 0; rank < ranks; rank++) {
            if (sent.is_absent[rank])
                continue;
            has_changed |= memcmp(&views[rank], &sent, sizeof(sent)) != 0;
            own->is_absent[rank] |= !views[rank].is_sent;
            for (int other = 0; other < ranks; other++)
                own->is_absent[other] |= ((const char *)views[rank].is_absent)[other] != 0;
        }
        if (own->is_absent[comm->peer_table.rank])
            return mgi_fail(MGI_ERR_PEER, "another rank takes this one for lost, and the others go "
                                          "on without it; end this process");
    }
    return MGI_OK;
}

/*
 * Prefers the address that routed to the old controller, which all ranks are likeliest to reach.
 * That one is listed first, or has no NIC name.
 */
static mgi_status_t create_id(const mgi_comm_t *comm, const mgi_root_t *root, char *id)
{
    const mgi_rank_t *own = &comm->peer_table.ranks[comm->peer_table.rank];
    mgi_address_t address = {0};
    if (!root->is_embedded || !root->spans_hosts)
        return mgi_group_id_create(root->is_embedded ? "127.0.0.1" : NULL, id);
    for (uint32_t i = 0; i < own->nics.count; i++) {
        const mgi_nic_info_t *nic_info = &own->nics.items[i];
        if (nic_info->address.length && !nic_info->is_late && (!address.length || !nic_info->nic))
            address = nic_info->address;
    }
    mgi_address_set_port(&address, 0);
    return mgi_group_id_create(mgi_address_format(&address).text, id);
}

static mgi_status_t share_new_id(const mgi_comm_t *comm, const mgi_root_t *root,
                                 mgi_collective_t *collective, int leader, new_group_id_t *all,
                                 char *id)
{
    new_group_id_t own = {MGI_OK, ""};
    if (leader == comm->peer_table.rank && (own.status = create_id(comm, root, own.text)))
        snprintf(own.text, sizeof(own.text), "%.*s", (int)sizeof(own.text) - 1, mgi_last_error());
    all[leader] = (new_group_id_t){MGI_ERR_PEER, "it was lost too; call mgi_group_shrink again"};
    MGI_TRY(mgi_collective_gather(collective, &own, sizeof(own), all));
    snprintf(id, MGI_GROUP_ID_BYTES, "%.*s", MGI_GROUP_ID_BYTES - 1, all[leader].text);
    return all[leader].status < 0
               ? mgi_fail((mgi_status_t)all[leader].status, "rank %d: %s", leader, id)
               : MGI_OK;
}

static mgi_status_t agree(const mgi_comm_t *comm, const mgi_root_t *root,
                          mgi_collective_t *collective, mgi_group_options_t *options, char *id,
                          mgi_pool_t *pool)
{
    const int ranks = comm->peer_table.rank_count;
    view_t *own = NULL, *views = NULL;
    new_group_id_t *new_ids = NULL;
    MGI_TRY(mgi_pool_new(pool, own, 1));
    MGI_TRY(mgi_pool_new(pool, views, (size_t)ranks));
    MGI_TRY(mgi_pool_new(pool, new_ids, (size_t)ranks));
    own->is_sent = true;
    collective->absent = own->is_absent;
    MGI_TRY(agree_on_losses(comm, collective, own, views));

    int leader = 0;
    options->rank_count = 0;
    for (int rank = ranks; rank-- > 0;) {
        leader = own->is_absent[rank] ? leader : rank;
        options->rank_count += !own->is_absent[rank];
        options->rank += !own->is_absent[rank] && rank < comm->peer_table.rank;
    }
    if (options->rank_count == 1)
        return MGI_OK;
    options->id = id;
    return share_new_id(comm, root, collective, leader, new_ids, id);
}

mgi_status_t mgi_survivors_agree(const mgi_comm_t *comm, const mgi_root_t *root,
                                 mgi_group_options_t *options, char id[MGI_GROUP_ID_BYTES])
{
    mgi_cancel_t cancel = {.hook = {options->is_cancelled, options->cancel_context}};
    mgi_collective_t collective;
    mgi_pool_t pool = {0};
    MGI_TRY(mgi_collective_begin_named(&collective, comm->peers, NULL, "mgi_group_shrink", CALL_ID,
                                       NULL));
    mgi_collective_set_timeout(&collective, options->timeout_ms
                                                ? options->timeout_ms
                                                : comm->settings.values[MGI_SETTING_JOIN_MS]);
    mgi_cancel_enter(&cancel);
    const mgi_status_t status = agree(comm, root, &collective, options, id, &pool);
    mgi_cancel_leave(&cancel);
    mgi_collective_end(&collective);
    mgi_pool_release(&pool);
    return status;
}
