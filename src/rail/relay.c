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
    mgi_dialler_t dialler;
    uint32_t turn;
    mgi_conn_t *sides[2];
    mgi_ucx_context_t *context;
    direction_t directions[2];
} pair_t;

static void end_pair(mgi_proxy_t *proxy, pair_t **link)
{
    pair_t *pair = *link;
    *link = pair->next;
    mgi_dialler_cancel(proxy, &pair->dialler);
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
        mgi_dialler_begin(proxy, &pair->dialler, &pair->request, &pair->turn) != MGI_OK)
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
static int read_on(direction_t *planned_path)
{
    fragment_t *fragment =
        &planned_path->fragments[(planned_path->oldest + planned_path->full) % FRAGMENTS];
    const mgi_packet_header_t *header = &planned_path->header;
    int count = 0;
    if (planned_path->step == AT_START)
        fragment->count = fragment->bytes = 0;
    if (planned_path->step == AT_START && planned_path->next_segment == header->segment_count) {
        planned_path->step = AT_HEADER;
        planned_path->receiving[0] = extend(fragment, sizeof(*header));
        return 1;
    }
    if (planned_path->step == AT_HEADER) {
        memcpy(&planned_path->header, fragment->buffer, sizeof(*header));
        planned_path->next_segment = 0;
        if (!mgi_header_is_sound(header))
            return -1;
        planned_path->step = AT_TABLE;
        if (mgi_table_bytes(header))
            planned_path->receiving[count++] = extend(fragment, mgi_table_bytes(header));
        return count;
    }
    if (planned_path->step == AT_SEGMENTS) {
        planned_path->step = AT_START;
        planned_path->full++;
        return 0;
    }
    if (planned_path->step == AT_TABLE &&
        !mgi_table_read(header, fragment->buffer + sizeof(*header), NULL, planned_path->lengths))
        return -1;
    for (planned_path->step = AT_SEGMENTS;
         planned_path->next_segment < header->segment_count &&
         planned_path->lengths[planned_path->next_segment].iov_len <=
             FRAGMENT_BYTES - fragment->bytes;)
        planned_path->receiving[count++] =
            extend(fragment, planned_path->lengths[planned_path->next_segment++].iov_len);
    return count;
}

static bool pass_on(direction_t *planned_path, mgi_conn_t *from, mgi_conn_t *to)
{
    bool moved = false;
    for (; !from->is_receiving && !*from->fault && planned_path->full < FRAGMENTS; moved = true) {
        const int count = read_on(planned_path);
        if (count < 0) {
            mgi_set_error("it sent a packet that makes no sense");
            mgi_conn_break(from);
        } else if (count) {
            from->ops->receive(from, planned_path->receiving, (size_t)count);
        }
    }
    for (; planned_path->full && !to->is_sending; moved = true) {
        fragment_t *oldest = &planned_path->fragments[planned_path->oldest];
        if ((planned_path->is_sending = !planned_path->is_sending)) {
            to->ops->send(to, oldest->segments, oldest->count);
        } else {
            planned_path->oldest = (planned_path->oldest + 1) % FRAGMENTS;
            planned_path->full--;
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
        MGI_TRY(mgi_dialler_poll(proxy, &pair->dialler, &session));
        return mgi_hop_open(proxy, &pair->request.path.hops[pair->request.hop], true, session,
                            &sides[1], &pair->context);
    }
    if (!sides[1])
        return MGI_ERR_PEER;
    moved |= sides[1]->ops->progress(sides[1]);
    for (int side = 0; side < 2 && sides[0]->is_open && sides[1]->is_open; side++)
        moved |= pass_on(&pair->directions[side], sides[side], sides[!side]);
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
