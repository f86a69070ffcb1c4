/* Creates, queues, completes and frees requests. */
#include "message/messenger.h"

#include <stdlib.h>

mgi_request_t *mgi_request_create(mgi_mailbox_t *box, link_t *link, bool is_send,
                                  const void *buffer, uint64_t bytes, int gpu)
{
    mgi_request_t *request = mgi_slab_alloc(&box->requests, sizeof(*request));
    if (!request)
        return NULL;
    request->box = box;
    request->link = link;
    request->list = NULL;
    request->state = REQUEST_QUEUED;
    request->status = MGI_OK;
    request->is_send = is_send;
    request->has_sent_rtr = request->is_cancelled = request->has_move = false;
    request->gpu = gpu;
    request->buffer = (char *)buffer;
    request->capacity = bytes;
    request->envelope = (mgi_envelope_t){box->endpoint, 0, bytes};
    request->error = NULL;
    request->on_end = NULL;
    return request;
}

void mgi_request_set_state(mgi_request_t *request, request_state_t state, requests_t *list)
{
    if (request->list)
        TAILQ_REMOVE(request->list, request, entry);
    request->state = state;
    if ((request->list = list))
        TAILQ_INSERT_TAIL(list, request, entry);
}

void mgi_request_release(mgi_request_t *request)
{
    if (!request->has_move)
        return;
    if (request->is_remote)
        mgi_rendezvous_release(request->box->messenger->net, &request->rendezvous, NULL);
    if (request->mapping)
        request->mapping->users--;
    mgi_block_cache_free(&request->box->block_cache, request->own_extra);
    mgi_block_cache_free(&request->box->block_cache, request->far_extra);
    request->has_move = false;
}

void mgi_request_end(mgi_request_t *request, mgi_status_t status)
{
    if (status != MGI_OK && !request->error)
        request->error = strdup(mgi_last_error());
    request->status = status;
    request->box->has_completion = true;
    mgi_request_set_state(request, REQUEST_ENDED, NULL);
    if (request->has_move)
        mgi_request_release(request);
    if (request->on_end)
        request->on_end(request);
}

void mgi_request_free(mgi_request_t *request)
{
    if (request->error)
        free(request->error);
    request->state = REQUEST_FREE;
    request->box->own_requests -= request->on_end != NULL;
    mgi_slab_free(&request->box->requests, &request->item);
}

void mgi_request_set_owner(mgi_request_t *request, void (*on_end)(mgi_request_t *request),
                           void *owner)
{
    request->on_end = on_end;
    request->owner = owner;
    request->box->own_requests++;
}

mgi_request_t *mgi_request_find(const link_t *link, uint64_t id, bool is_send)
{
    mgi_request_t *request = mgi_slab_find(&link->box->requests, id);
    return request && request->state != REQUEST_FREE && request->state != REQUEST_ENDED &&
                   request->link == link && request->is_send == is_send
               ? request
               : NULL;
}
