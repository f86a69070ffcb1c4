/* How other ranks reach this one. */
#include "group/card.h"

#include "topo/graph.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define MOST_NICS 32

typedef struct lister {
    mgi_peers_t *peers;
    json_t *contacts;
    mgi_address_t facing; /* Towards the controller; cleared once it is listed. */
    bool has_rdma;
} lister_t;

static mgi_status_t add_contact(lister_t *self, const mgi_vertex_t *nic, mgi_address_t address)
{
    const bool is_facing = address.length && memcmp(&address, &self->facing, address.length) == 0;
    /* An address that cannot be used is as good as none, unless it is the one that must work. */
    if (address.length && mgi_peers_listen(self->peers, &address) != MGI_OK) {
        if (is_facing)
            return MGI_ERR_SYSTEM;
        address.length = 0;
    }
    json_t *contact = json_pack("{s:s*, s:b, s:s*}", "nic", nic ? mgi_vertex_short_id(nic) : NULL,
                                "rdma", nic && nic->rdma, "address",
                                address.length ? mgi_address_format(&address).text : NULL);
    json_array_insert_new(self->contacts, is_facing ? 0 : json_array_size(self->contacts), contact);
    self->has_rdma |= nic && nic->rdma;
    if (is_facing)
        self->facing = (mgi_address_t){0};
    return MGI_OK;
}

static mgi_status_t add_contacts(lister_t *self, const mgi_venue_t *venue,
                                 const mgi_topology_t *graph)
{
    const bool is_chosen = mgi_setting_text(&mgi_setting_table[MGI_SETTING_NETWORK_IFACES]);
    const bool is_open = venue->spans_hosts || (is_chosen && *venue->token);
    if (!is_open || !mgi_address_facing(&venue->controller, &self->facing))
        MGI_TRY(mgi_address_parse("127.0.0.1", 0, false, &self->facing));
    /* A host's own name may stand for loopback, where no other host could call. */
    if (venue->spans_hosts && mgi_address_is_private(&self->facing))
        self->facing = (mgi_address_t){0};

    bool has_address = false;
    for (uint32_t i = 0; is_open && graph && i < graph->vertices.count; i++) {
        const mgi_vertex_t *nic = &graph->vertices.items[i];
        mgi_address_t address;
        if (nic->kind != MGI_VERTEX_NIC || nic->down ||
            json_array_size(self->contacts) == MOST_NICS)
            continue;
        has_address |= mgi_address_of_interface(
            nic->netdev ? nic->netdev : mgi_vertex_short_id(nic), &address);
        MGI_TRY(add_contact(self, nic, address));
    }
    return self->facing.length && !(is_chosen && has_address)
               ? add_contact(self, NULL, self->facing)
               : MGI_OK;
}

/* CUDA maps another process's memory for one GPU only. */
static int only_gpu(const json_t *card)
{
    const json_t *endpoint;
    size_t i;
    int found = MGI_CPU;
    json_array_foreach (json_object_get(card, "endpoints"), i, endpoint) {
        const json_t *gpu = json_object_get(endpoint, "gpu");
        if (gpu && found != MGI_CPU && found != json_integer_value(gpu))
            return MGI_CPU;
        found = gpu ? (int)json_integer_value(gpu) : found;
    }
    return found;
}

static int usable_transports(const json_t *card, const mgi_roster_t *roster, bool has_rdma)
{
    uint64_t allowed = roster->settings.values[MGI_SETTING_TRANSPORTS];
    const int gpu = only_gpu(card);
    int usable = 0;
    if ((allowed & MGI_TRANSPORT_BIT(TCP)) && !has_rdma) /* So that it is not even loaded. */
        allowed &= ~(uint64_t)MGI_TRANSPORT_BIT(UCX);
    for (mgi_transport_t at = MGI_TRANSPORT_IPC; at < MGI_TRANSPORT_COUNT; at++)
        usable |= (mgi_transport_connect(at, roster->gpu, allowed, gpu, gpu) == MGI_OK) << at;
    return usable;
}

/* Process ids repeat from one container to the next. */
static mgi_secret_t program_mark;

static void mark_program(void)
{
    mgi_secret_create(&program_mark);
}

mgi_status_t mgi_card_complete(json_t **card, const mgi_roster_t *roster, const mgi_venue_t *venue,
                               const mgi_topology_t *graph)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    mgi_secret_t secret;
    mgi_address_t local;
    char name[64];
    MGI_TRY(mgi_secret_create(&secret));
    snprintf(name, sizeof(name), "@mgi/%s", secret.text);
    MGI_TRY(mgi_address_parse(name, 0, false, &local));
    MGI_TRY(mgi_peers_listen(roster->peers, &local));
    pthread_once(&once, mark_program);
    mgi_json_set(card, "local", json_string(name));
    mgi_json_set(card, "process", json_sprintf("%d.%.8s", (int)getpid(), program_mark.text));

    lister_t self = {.peers = roster->peers, .contacts = json_array()};
    const mgi_status_t status = add_contacts(&self, venue, graph);
    mgi_json_set(card, "contacts", self.contacts);
    MGI_TRY(status);
    mgi_json_set(card, "transports", json_integer(usable_transports(*card, roster, self.has_rdma)));
    return *card ? MGI_OK : mgi_fail(MGI_ERR_NO_MEMORY, "no host memory for a group");
}
