/*
 * Relays a rail between two other ranks. Each relayed rail has its own connections and buffers, so
 * it waits only for its two ends, and rails that form a cycle cannot deadlock. The relay keeps no
 * protocol state: the two ends resend whatever is lost.
 */
#include "rail/proxy.h"

#include <stdlib.h>

#define FRAGMENTS 4U
#define FRAGMENT_BYTES                                                                             \
    (sizeof(mgi_packet_header_t) + sizeof(mgi_packet_table_t) + MGI_MAX_SEGMENT_BYTES)

typedef struct fragment {
    struct iovec segments[MGI_MAX_SEGMENTS];
    size_t count, bytes;
    char buffer[FRAGMENT_BYTES];
} fragment_t;

typedef struct direction {
    uint32_t oldest, full;
    bool is_sending;
    enum { AT_START, AT_HEADER, AT_TABLE, AT_SEGMENTS } step;
    mgi_packet_header_t header;
    struct iovec lengths[MGI_MAX_BODY_SEGMENTS], receiving[MGI_MAX_SEGMENTS];
    uint32_t next_segment;
    fragment_t fragments[FRAGMENTS];
} direction_t;

/* Side 0 faces the rank that connected. Direction i receives from side i. */
typedef struct mgi_relay_pair {
    struct mgi_relay_pair *next;
    mgi_connect_request_t request; /* For the next hop. */
    mgi_connector_t connector;
    uint32_t address_index;
    mgi_conn_t *sides[2];
    mgi_ucx_context_t *context;
    direction_t directions[2];
} pair_t;

static void end_pair(mgi_proxy_t *proxy, pair_t **link)
{
    pair_t *pair = *link;
    *link = pair->next;
    mgi_connector_cancel(proxy, &pair->connector);
    for (int side = 0; side < 2; side++) {
        if (pair->sides[side])
            pair->sides[side]->ops->close(pair->sides[side]);
    }
    free(pair);
}

void mgi_relays_close(mgi_proxy_t *proxy)
{
    while (proxy->relays)
        end_pair(proxy, &proxy->relays);
}

void mgi_relay_admit(mgi_proxy_t *proxy, mgi_session_t session,
                     const mgi_connect_request_t *request)
{
    for (pair_t **link = &proxy->relays; *link; link = &(*link)->next) {
        if (memcmp(&(*link)->request.path, &request->path, sizeof(request->path)) == 0) {
            end_pair(proxy, link);
            break;
        }
    }
    pair_t *pair = calloc(1, sizeof(*pair));
    if (!pair) {
        mgi_session_close(&session);
        return;
    }
    pair->next = proxy->relays;
    proxy->relays = pair;
    pair->request = *request;
    pair->request.hop++;
    if (mgi_hop_open(proxy, &request->path.hops[request->hop], false, session, &pair->sides[0],
                     &pair->context) != MGI_OK ||
        mgi_connector_begin(proxy, &pair->connector, &pair->request, &pair->address_index) !=
            MGI_OK)
        end_pair(proxy, &proxy->relays);
}

static struct iovec extend(fragment_t *fragment, size_t bytes)
{
    fragment->bytes += bytes;
    return fragment->segments[fragment->count++] =
               (struct iovec){fragment->buffer + fragment->bytes - bytes, bytes};
}

/*
 * Call when a receive has completed. Returns the length of the next list, or -1 for a malformed
 * packet.
 */
static int next_receive(direction_t *direction)
{
    fragment_t *fragment = &direction->fragments[(direction->oldest + direction->full) % FRAGMENTS];
    const mgi_packet_header_t *header = &direction->header;
    int count = 0;
    if (direction->step == AT_START)
        fragment->count = fragment->bytes = 0;
    if (direction->step == AT_START && direction->next_segment == header->segment_count) {
        direction->step = AT_HEADER;
        direction->receiving[0] = extend(fragment, sizeof(*header));
        return 1;
    }
    if (direction->step == AT_HEADER) {
        memcpy(&direction->header, fragment->buffer, sizeof(*header));
        direction->next_segment = 0;
        if (!mgi_header_is_valid(header))
            return -1;
        direction->step = AT_TABLE;
        if (mgi_table_bytes(header))
            direction->receiving[count++] = extend(fragment, mgi_table_bytes(header));
        return count;
    }
    if (direction->step == AT_SEGMENTS) {
        direction->step = AT_START;
        direction->full++;
        return 0;
    }
    if (direction->step == AT_TABLE &&
        !mgi_table_read(header, fragment->buffer + sizeof(*header), NULL, direction->lengths))
        return -1;
    for (direction->step = AT_SEGMENTS;
         direction->next_segment < header->segment_count &&
         direction->lengths[direction->next_segment].iov_len <= FRAGMENT_BYTES - fragment->bytes;)
        direction->receiving[count++] =
            extend(fragment, direction->lengths[direction->next_segment++].iov_len);
    return count;
}

static bool forward(direction_t *direction, mgi_conn_t *from, mgi_conn_t *to)
{
    bool moved = false;
    for (; !from->is_receiving && !*from->fault && direction->full < FRAGMENTS; moved = true) {
        const int count = next_receive(direction);
        if (count < 0) {
            mgi_set_error("it sent a packet that makes no sense");
            mgi_conn_break(from);
        } else if (count) {
            from->ops->receive(from, direction->receiving, (size_t)count);
        }
    }
    for (; direction->full && !to->is_sending; moved = true) {
        fragment_t *oldest = &direction->fragments[direction->oldest];
        if ((direction->is_sending = !direction->is_sending)) {
            to->ops->send(to, oldest->segments, oldest->count);
        } else {
            direction->oldest = (direction->oldest + 1) % FRAGMENTS;
            direction->full--;
        }
    }
    return moved;
}

/* Returns MGI_AGAIN if nothing has moved. */
static mgi_status_t progress(mgi_proxy_t *proxy, pair_t *pair)
{
    mgi_conn_t **sides = pair->sides;
    mgi_session_t session;
    bool moved = sides[0]->ops->progress(sides[0]);
    if (!sides[1] && !*sides[0]->fault) {
        MGI_TRY(mgi_connector_poll(proxy, &pair->connector, &session));
        return mgi_hop_open(proxy, &pair->request.path.hops[pair->request.hop], true, session,
                            &sides[1], &pair->context);
    }
    if (!sides[1])
        return MGI_ERR_PEER;
    moved |= sides[1]->ops->progress(sides[1]);
    for (int side = 0; side < 2 && sides[0]->is_open && sides[1]->is_open; side++)
        moved |= forward(&pair->directions[side], sides[side], sides[!side]);
    return *sides[0]->fault || *sides[1]->fault ? MGI_ERR_PEER : moved ? MGI_OK : MGI_AGAIN;
}

bool mgi_relays_progress(mgi_proxy_t *proxy)
{
    bool moved = false;
    for (pair_t **link = &proxy->relays; *link;) {
        const mgi_status_t status = progress(proxy, *link);
        moved |= status != MGI_AGAIN;
        if (status < 0)
            end_pair(proxy, link);
        else
            link = &(*link)->next;
    }
    return moved;
}
