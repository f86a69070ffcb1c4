/* Puts and gets over UCX. The local buffer is in host memory. */
#include "transport/ucx_library.h"

#include <string.h>

mgi_status_t mgi_ucx_pack_key(const mgi_ucx_context_t *context, ucp_mem_h memory,
                              mgi_memory_key_t *key)
{
    void *packed;
    size_t length;
    MGI_TRY(mgi_ucx_check(mgi_ucx.ucp_rkey_pack(context->handle, memory, &packed, &length),
                          "make a key"));
    const bool fits = length <= sizeof(key->bytes);
    if (fits)
        memcpy(key->bytes, packed, key->length = length);
    mgi_ucx.ucp_rkey_buffer_release(packed);
    return fits ? MGI_OK : mgi_fail(MGI_ERR_NO_ROUTE, "UCX's key has %zu bytes", length);
}

mgi_status_t mgi_ucx_register_memory(const mgi_ucx_context_t *context, void *memory, size_t bytes,
                                     void **registration, mgi_memory_key_t *key)
{
    const ucp_mem_map_params_t wanted = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                       UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                       UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
                                         .address = memory,
                                         .length = bytes,
                                         .memory_type = UCS_MEMORY_TYPE_HOST};
    ucp_mem_h handle;
    MGI_TRY(
        mgi_ucx_check(mgi_ucx.ucp_mem_map(context->handle, &wanted, &handle), "register memory"));
    const mgi_status_t status = mgi_ucx_pack_key(context, handle, key);
    if (status == MGI_OK)
        *registration = handle;
    else
        mgi_ucx.ucp_mem_unmap(context->handle, handle);
    return status;
}

void mgi_ucx_deregister_memory(const mgi_ucx_context_t *context, void *registration)
{
    mgi_ucx.ucp_mem_unmap(context->handle, registration);
}

mgi_status_t mgi_ucx_rma_begin(mgi_ucx_rma_t *self, ucp_ep_h endpoint, const mgi_rma_t *rma)
{
    const ucp_request_param_t host = {.op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE,
                                      .memory_type = UCS_MEMORY_TYPE_HOST};
    ucp_rkey_h key;
    MGI_TRY(
        mgi_ucx_check(mgi_ucx.ucp_ep_rkey_unpack(endpoint, rma->key->bytes, &key), "read a key"));
    self->key = key;
    if (!rma->is_put) {
        self->requests[0] =
            mgi_ucx.ucp_get_nbx(endpoint, rma->own, rma->bytes, rma->far_address, key, &host);
        return MGI_OK;
    }
    /* A put completes once its source may be reused. Only a flush confirms remote completion. */
    self->requests[0] =
        mgi_ucx.ucp_put_nbx(endpoint, rma->own, rma->bytes, rma->far_address, key, &host);
    self->requests[1] = mgi_ucx.ucp_ep_flush_nbx(endpoint, &(ucp_request_param_t){0});
    return MGI_OK;
}

mgi_status_t mgi_ucx_rma_poll(const mgi_ucx_rma_t *self)
{
    for (int i = 0; i < 2; i++) {
        const ucs_status_t result = mgi_ucx_request_status(self->requests[i]);
        if (result != UCS_OK)
            return result == UCS_INPROGRESS ? MGI_AGAIN : mgi_ucx_check(result, "put or get");
    }
    return MGI_OK;
}

bool mgi_ucx_rma_is_pending(const mgi_ucx_rma_t *self)
{
    return mgi_ucx_request_status(self->requests[0]) == UCS_INPROGRESS ||
           mgi_ucx_request_status(self->requests[1]) == UCS_INPROGRESS;
}

void mgi_ucx_rma_release(mgi_ucx_rma_t *self)
{
    mgi_ucx_request_free(self->requests[0]);
    mgi_ucx_request_free(self->requests[1]);
    if (self->key)
        mgi_ucx.ucp_rkey_destroy(self->key);
    *self = (mgi_ucx_rma_t){0};
}
