/*
 * Frames from several agents, each after a byte that says whose it is. What the controller answers
 * goes on to the readers that a rank has for it.
 */
#include "channel/routes.h"
#include "control/registry.h"
#include "rail/path.h"

#include <stdlib.h>
#include <string.h>

#define CLIENTS 4

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes);

static void read_as_a_rank(void *context, mgi_frame_t frame)
{
    mgi_peer_table_t *peer_table = context;
    mgi_routes_t routes = {0};
    json_t *message;
    if (frame.opcode == MGI_OP_ERROR)
        mgi_frame_error(frame);
    if (mgi_frame_json(frame, &message) != MGI_OK)
        return;
    if (frame.opcode == MGI_OP_RANK_LIST) {
        mgi_pool_release(&peer_table->pool);
        *peer_table = (mgi_peer_table_t){0};
        if (mgi_peer_table_read(peer_table, json_object_get(message, "peer_infos"), 0) != MGI_OK)
            peer_table->rank_count = 0;
        mgi_rail_list_t rails;
        for (int rank = 1; rank < peer_table->rank_count; rank++)
            mgi_rails_pair(peer_table, rank, 0, rank % 2 ? MGI_TRANSPORT_UCX : MGI_TRANSPORT_TCP,
                           MGI_MAX_DIRECT_RAILS, &rails);
    }
    if (frame.opcode == MGI_OP_DELIVER_TABLES &&
        mgi_routes_read(&routes, message, peer_table->size) == MGI_OK) {
        mgi_planned_paths_t ways;
        for (int endpoint = 0; endpoint < peer_table->size; endpoint++)
            mgi_routes_find(&routes, 0, endpoint, &ways);
    }
    mgi_pool_release(&routes.pool);
    json_decref(message);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    mgi_registry_t registry = {.send = read_as_a_rank, .heartbeat_ms = 1000};
    mgi_peer_table_t peer_tables[CLIENTS] = {{.rank = 0}};
    mgi_client_t clients[CLIENTS];
    mgi_frame_header_t header;
    for (int i = 0; i < CLIENTS; i++) {
        clients[i] = (mgi_client_t){.context = &peer_tables[i]};
        mgi_registry_add(&registry, &clients[i]);
    }
    for (size_t at = 0; bytes - at > sizeof(header); at += header.bytes) {
        mgi_client_t *client = &clients[data[at] % CLIENTS];
        memcpy(&header, data + at + 1, sizeof(header));
        at += 1 + sizeof(header);
        if (mgi_frame_check(header, bytes - at) != MGI_OK)
            break;
        const mgi_frame_t frame = {header.opcode, (const char *)data + at, header.bytes};
        read_as_a_rank(client->context, frame); /* As if a controller had sent it. */
        if (mgi_registry_handle(&registry, client, frame) != MGI_OK) {
            mgi_registry_remove(&registry, client);
            *client = (mgi_client_t){.context = client->context};
            mgi_registry_add(&registry, client);
        }
    }
    for (int i = 0; i < CLIENTS; i++)
        mgi_registry_remove(&registry, &clients[i]);
    for (int i = 0; i < CLIENTS; i++)
        mgi_pool_release(&peer_tables[i].pool);
    mgi_registry_free(&registry);
    return 0;
}
